#include "core/tensor.h"

#include "core/error.h"

namespace quaver {

Tensor Tensor::row_range(int64_t first, int64_t count) const {
  if (!*this) return {};
  if (first < 0 || count < 0 || first + count > rows) {
    throw Error("rows {} to {} lie outside {}", first, first + count, describe());
  }
  return {row(first), dtype, count, cols, stride, owner};
}

Tensor Tensor::col_range(int64_t first, int64_t count) const {
  if (!*this) return {};
  if (first < 0 || count < 0 || first + count > cols) {
    throw Error("columns {} to {} lie outside {}", first, first + count, describe());
  }
  return {data + first * size_of(dtype), dtype, rows, count, stride, owner};
}

Tensor Tensor::reshaped(int64_t new_rows, int64_t new_cols) const {
  if (!contiguous() || new_rows * new_cols != size()) {
    throw Error("cannot view {} as [{}, {}]", describe(), new_rows, new_cols);
  }
  return {data, dtype, new_rows, new_cols, new_cols, owner};
}

std::string Tensor::describe() const {
  return *this ? fmt::format("{} [{}, {}]", name_of(dtype), rows, cols) : "absent";
}

}  // namespace quaver
