#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "core/dtype.h"

namespace quaver {

// A row-major matrix in a device's memory. Copies and slices share the memory, which returns to the
// arena with the last of them. A default Tensor is absent, and stands for an optional argument.
struct Tensor {
  std::byte* data = nullptr;
  DType dtype = DType::f32;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t stride = 0;  // elements from one row to the next
  std::shared_ptr<const void> owner;

  explicit operator bool() const { return data != nullptr; }
  int64_t size() const { return rows * cols; }
  int64_t bytes() const { return size() * size_of(dtype); }
  bool contiguous() const { return stride == cols || rows == 1; }

  template <typename T>
  T* as() const {
    return reinterpret_cast<T*>(data);
  }
  std::byte* row(int64_t index) const { return data + index * stride * size_of(dtype); }

  // Slices of an absent tensor are absent.
  Tensor row_range(int64_t first, int64_t count) const;
  Tensor col_range(int64_t first, int64_t count) const;
  Tensor reshaped(int64_t new_rows, int64_t new_cols) const;

  std::string describe() const;  // "bf16 [64, 768]"
};

}  // namespace quaver
