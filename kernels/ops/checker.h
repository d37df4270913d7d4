#pragma once

#include <string_view>

#include "kernels/ops/common.h"

namespace quaver {

// Column sums are taken over tiles of at least this many rows, and then over the tiles in a fixed order.
constexpr int64_t kSumTileRows = 64;

// Checks an op's arguments, and adds up their bytes. Errors name the op, the argument and both shapes.
class Checker {
 public:
  explicit Checker(std::string_view op) : op_(op) {}

  void require(bool holds, std::string_view rule) const;

  void tensor(std::string_view name, const Tensor& tensor, DType dtype, int64_t rows, int64_t cols);
  // Of any type that activations can have.
  void wide(std::string_view name, const Tensor& tensor, int64_t rows, int64_t cols);
  // The same, for an argument that may be absent.
  void optional(std::string_view name, const Tensor& tensor, DType dtype, int64_t rows, int64_t cols);
  // `count` values with no gaps, in any shape.
  void list(std::string_view name, const Tensor& tensor, DType dtype, int64_t count);

  template <typename Struct>
  void holds(std::string_view name, const Tensor& tensor) const {
    holds(name, tensor, sizeof(Struct), alignof(Struct));
  }

  // FP8 with 16-byte aligned rows.
  void fp8(std::string_view name, const Tensor& tensor, int64_t rows, int64_t cols);
  void cast_out(std::string_view name, const CastOut& out, int64_t rows, int64_t cols);
  void dropout(const Dropout& dropout, int64_t rows) const;

  Cost cost(double flops = 0, int64_t scratch = 0) const;

 private:
  void holds(std::string_view name, const Tensor& tensor, int64_t size, int64_t alignment) const;

  std::string_view op_;
  int64_t bytes_ = 0;
  int64_t scratch_ = 0;
};

}  // namespace quaver
