#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <unordered_set>

namespace quaver {

struct Parameter;

// Functions that run on the host once a backward pass has queued the last op that writes a gradient.
//
// A linear layer says so of its own weight, and a unit of all its members. What nobody has spoken for is
// ready when the pass ends.
class GradientHooks {
 public:
  using Hook = std::function<void(const Parameter&)>;
  using Handle = std::int64_t;

  // A parameter's hooks run in the order that they were added. Those of a frozen one never run.
  Handle add(const Parameter& parameter, Hook hook);
  // Not from within a hook.
  void remove(Handle handle);
  bool empty() const { return entries_.empty(); }
  std::size_t size() const { return entries_.size(); }

  // Runs `pass`, and each hook once. Other passes run none.
  void announce(const std::function<void()>& pass);
  void ready(const Parameter& parameter);
  // In the pass that is being announced.
  bool has_run(const Parameter& parameter) const { return announced_.contains(&parameter); }

 private:
  struct Entry {
    Handle handle;
    const Parameter* parameter;
    Hook hook;
  };

  std::list<Entry> entries_;
  Handle next_handle_ = 0;
  bool announcing_ = false;
  std::unordered_set<const Parameter*> announced_;
};

}  // namespace quaver
