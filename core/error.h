#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <utility>

namespace quaver {

// A failure that is not the input's fault. The program exits with status 1.
class Error : public std::runtime_error {
 public:
  template <typename... Args>
  explicit Error(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

// Bad arguments, config, data or model files. The message names file, place and cause, and the
// program exits with status 2.
class InputError : public Error {
 public:
  using Error::Error;
};

}  // namespace quaver
