#include "core/arena.h"

#include <algorithm>

#include "core/error.h"

namespace quaver {

Tensor Arena::allocate(DType dtype, int64_t rows, int64_t cols) {
  if (rows <= 0 || cols <= 0) throw Error("cannot allocate a tensor of shape [{}, {}]", rows, cols);
  const int64_t bytes = round_up(rows * cols * size_of(dtype), kAlignment);
  const int64_t offset = take(bytes);
  in_use_ += bytes;
  std::byte* data = base_ + offset;
  std::shared_ptr<const void> owner(data, [this, offset, bytes](const void*) { release(offset, bytes); });
  return {data, dtype, rows, cols, cols, std::move(owner)};
}

int64_t Arena::take(int64_t bytes) {
  auto best = gaps_.end();
  for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
    if (gap->second >= bytes && (best == gaps_.end() || gap->second < best->second)) best = gap;
  }
  if (best != gaps_.end()) {
    const auto [offset, size] = *best;
    gaps_.erase(best);
    if (size > bytes) gaps_.emplace(offset + bytes, size - bytes);
    return offset;
  }
  if (bytes > capacity_ - top_) {
    throw Error("the arena of {} bytes has no room for {} more, with {} in use", capacity_, bytes, in_use_);
  }
  top_ += bytes;
  peak_ = std::max(peak_, top_);
  return top_ - bytes;
}

void Arena::release(int64_t offset, int64_t bytes) {
  in_use_ -= bytes;
  int64_t end = offset + bytes;
  if (const auto next = gaps_.find(end); next != gaps_.end()) {
    end += next->second;
    gaps_.erase(next);
  }
  if (auto previous = gaps_.lower_bound(offset); previous != gaps_.begin()) {
    --previous;
    if (previous->first + previous->second == offset) {
      offset = previous->first;
      gaps_.erase(previous);
    }
  }
  if (end == top_) {
    top_ = offset;
  } else {
    gaps_.emplace(offset, end - offset);
  }
}

}  // namespace quaver
