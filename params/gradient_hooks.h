#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <unordered_set>

namespace quaver {

struct Parameter;

// Functions that run on the host once a backward pass has queued the last op that writes a gradient.
//
// A matrix that only GEMMs read belongs to one linear layer, whose writes follow one another, so it is ready
// when the next matrix's begin. Any op may add to the other gradients, and they are ready when the pass ends.
class GradientHooks {
 public:
  using Hook = std::function<void(const Parameter&)>;
  using Handle = std::int64_t;

  // A parameter's hooks run in the order that they were added. Those of a frozen one never run.
  Handle add(const Parameter& parameter, Hook hook);
  // Not from within a hook.
  void remove(Handle handle);
  bool empty() const { return entries_.empty(); }

  // Runs `pass`, and each hook once. Other passes run none.
  void announce(const std::function<void()>& pass);
  // Called before each write to a matrix's gradient.
  void writing(const Parameter& matrix);

 private:
  struct Entry {
    Handle handle;
    const Parameter* parameter;
    Hook hook;
  };

  void ready(const Parameter* parameter);

  std::list<Entry> entries_;
  Handle next_handle_ = 0;
  bool announcing_ = false;
  const Parameter* open_ = nullptr;  // the matrix that was written last
  std::unordered_set<const Parameter*> announced_;
};

}  // namespace quaver
