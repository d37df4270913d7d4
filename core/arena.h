#pragma once

#include <map>

#include "core/tensor.h"

namespace quaver {

// Hands out pieces of one block of device memory. Offsets depend only on the order of requests and
// releases, never on the capacity: a dry run therefore finds the exact size, and a repeated step gets
// the same addresses, which a recorded graph relies on. Tensors must not outlive their arena.
class Arena {
 public:
  static constexpr int64_t kAlignment = 256;

  Arena(std::byte* base, int64_t capacity) : base_(base), capacity_(capacity) {}
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;

  // The contents are undefined.
  Tensor allocate(DType dtype, int64_t rows, int64_t cols);

  int64_t capacity() const { return capacity_; }
  int64_t in_use() const { return in_use_; }
  // The highest end of any piece so far: the capacity that the same requests need.
  int64_t peak() const { return peak_; }

 private:
  int64_t take(int64_t bytes);
  void release(int64_t offset, int64_t bytes);

  std::byte* base_;
  int64_t capacity_;
  int64_t top_ = 0;  // everything from here on is free
  int64_t in_use_ = 0;
  int64_t peak_ = 0;
  std::map<int64_t, int64_t> gaps_;  // offset to size, below top_
};

}  // namespace quaver
