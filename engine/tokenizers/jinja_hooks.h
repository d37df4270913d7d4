#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace jinja {
struct func_args;
struct statement;
struct value_t;
}  // namespace jinja

// What cmake/patch_jinja.cmake makes the Jinja engine call.
namespace jinja::hooks {

using Value = std::shared_ptr<value_t>;

// No std::exception, so that the engine lets it pass.
struct LimitPassed {
  bool is_depth;
};

// What the engine may do on this thread while this lives. Its end empties all lists and objects made in that
// time, since a template can nest them without bound or in circles.
class Budget {
 public:
  explicit Budget(std::size_t bytes);
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget();

 private:
  friend void spend(std::size_t bytes);
  friend void keep(Value container);
  friend class Unfinished;

  std::size_t left_;
  std::uintptr_t stack_end_;
  std::vector<Value> containers_;
  std::vector<Value> unfinished_;  // from the innermost block out
};

// Counts memory that is taken or read, or work that is worth as much. Throws LimitPassed.
void spend(std::size_t bytes);
void keep(Value container);

template <typename Kind>
std::shared_ptr<Kind> counted(std::shared_ptr<Kind> made) {
  spend(sizeof(Kind) + made->val_str.length() + 32 * made->val_arr.size() + 128 * made->val_obj.size());
  if constexpr (
      requires { made->unordered; } || requires { made->pop_at(0); })
    keep(made);
  return made;
}

// The output of an `if` block, which is kept for the loop around it if a `break` or `continue` leaves it.
class Unfinished {
 public:
  explicit Unfinished(Value output);
  Unfinished(const Unfinished&) = delete;
  Unfinished& operator=(const Unfinished&) = delete;
  ~Unfinished();

  static Value take();

 private:
  Value output_;
  int exceptions_;
};

// Whether a call has an argument for a macro's parameter, the `index`th.
bool is_given(const statement* parameter, const func_args& arguments, std::size_t index);
std::int64_t divisor(std::int64_t number);

// The rest follow Python.

using Builtin = Value (*)(const func_args&);
// The filter or method `name` of `subject`, or null where the engine's own will do.
Builtin builtin(const std::string& name, const Value& subject, bool is_filter);

// In linear time.
std::size_t find(std::string_view text, std::string_view part, std::size_t from = 0);
std::string float_text(double number);
std::string quoted(std::string_view text);
Value character(std::string_view text, std::int64_t index);
// What `key` is sorted by.
Value folded(const Value& key, const Value& is_case_sensitive);

}  // namespace jinja::hooks
