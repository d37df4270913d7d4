#pragma once

#include <functional>
#include <span>
#include <vector>

#include "kernels/ops/common.h"

// CPU kernels work on one row at a time, in FP32.
namespace quaver::cpu {

using Row = std::vector<float>;

// A row of `tensor`, or `width` times `fill` if it is absent.
Row read_row(const Tensor& tensor, int64_t row, int64_t width = 0, float fill = 0);
void write_row(const Tensor& tensor, int64_t row, std::span<const float> values);
// All of a tensor, dense.
Row read_all(const Tensor& tensor);

void add_to(std::span<float> values, std::span<const float> others);
void apply_dropout(const Dropout& dropout, int64_t row, std::span<float> values);

// The largest magnitude, with NaN counted as infinity.
float amax_of(std::span<const float> values);
// Does nothing if the slot is absent.
void raise_amax(const Tensor& slot, float amax);

// Calls `body(row)` for every row on all threads. One thread takes each piece of kPieceRows, in order.
constexpr int64_t kPieceRows = 64;
void for_each_row(int64_t rows, const std::function<void(int64_t)>& body);

// Sums the rows given to it inside for_each_row or produce, in a fixed order.
class ColumnSums {
 public:
  // Does nothing if `total`, FP32 [1, D], is absent.
  ColumnSums(const Tensor& total, int64_t rows);
  void add(int64_t row, std::span<const float> values);
  // Adds the sums to the total.
  void finish() const;

 private:
  Tensor total_;
  std::vector<Row> pieces_;
};

// Writes the rows that `make(row)` returns in every form that `out` has.
void produce(const CastOut& out, int64_t rows, const std::function<Row(int64_t)>& make);

}  // namespace quaver::cpu
