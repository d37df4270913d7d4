#pragma once

#include <cstddef>

#include "core/portable.h"

namespace quaver {

// `count` copies of `bytes` in a device's memory. Each is a step further than the one before, on either side.
struct Copies {
  const std::byte* from = nullptr;
  std::byte* to = nullptr;
  int64_t bytes = 0;
  int64_t count = 1;
  int64_t from_step = 0;
  int64_t to_step = 0;
};

}  // namespace quaver
