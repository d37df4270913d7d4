#include "kernels/cpu/rows.h"

#include <algorithm>
#include <cstring>

#include "core/convert.h"
#include "core/parallel.h"
#include "kernels/math/scaling.h"

namespace quaver::cpu {
namespace {

// Writes `codes`, dense [count, D], to columns [first, first + count) of the transposed form.
void write_transposed(const Tensor& columns, int64_t first, int64_t count,
                      const std::vector<uint8_t>& codes) {
  const int64_t width = columns.rows;
  for (int64_t col = 0; col < width; ++col) {
    auto* out = reinterpret_cast<uint8_t*>(columns.row(col)) + first;
    const uint8_t* in = codes.data() + col;
    for (int64_t row = 0; row < count; ++row) out[row] = in[row * width];
  }
}

}  // namespace

Row read_row(const Tensor& tensor, int64_t row, int64_t width, float fill) {
  Row values(tensor ? tensor.cols : width, fill);
  if (tensor) decode(tensor.row(row), tensor.dtype, values);
  return values;
}

void write_row(const Tensor& tensor, int64_t row, std::span<const float> values) {
  encode(values, tensor.dtype, tensor.row(row));
}

Row read_all(const Tensor& tensor) {
  Row values(tensor.size());
  for_each_row(tensor.rows, [&](int64_t row) {
    decode(tensor.row(row), tensor.dtype, std::span(values).subspan(row * tensor.cols, tensor.cols));
  });
  return values;
}

void add_to(std::span<float> values, std::span<const float> others) {
  for (std::size_t i = 0; i < values.size(); ++i) values[i] += others[i];
}

void apply_dropout(const Dropout& dropout, int64_t row, std::span<float> values) {
  if (!dropout.active()) return;
  const DropoutMask mask = dropout.mask();
  float factors[DropoutMask::kRun];
  for (std::size_t col = 0; col < values.size(); ++col) {
    if (col % DropoutMask::kRun == 0) mask.factors(row, col, factors);
    values[col] *= factors[col % DropoutMask::kRun];
  }
}

float amax_of(std::span<const float> values) {
  uint32_t largest = 0;
  for (const float value : values) largest = std::max(largest, bits_of(value) & kMagnitudeMask);
  return float_from_bits(amax_bits(float_from_bits(largest)));
}

void raise_amax(const Tensor& slot, float amax) {
  if (slot) slot.as<ScaleSlot>()->amax = std::max(slot.as<ScaleSlot>()->amax, amax);
}

void for_each_row(int64_t rows, const std::function<void(int64_t)>& body) {
  parallel_for(rows, kPieceRows, [&](int64_t first, int64_t last) {
    for (int64_t row = first; row < last; ++row) body(row);
  });
}

ColumnSums::ColumnSums(const Tensor& total, int64_t rows)
    : total_(total), pieces_(total ? ceil_div(rows, kPieceRows) : 0, Row(total.cols)) {}

void ColumnSums::add(int64_t row, std::span<const float> values) {
  if (total_) add_to(pieces_[row / kPieceRows], values);
}

void ColumnSums::finish() const {
  for (const Row& piece : pieces_) add_to({total_.as<float>(), piece.size()}, piece);
}

void produce(const CastOut& out, int64_t rows, const std::function<Row(int64_t)>& make) {
  ColumnSums sums(out.column_sums, rows);
  Row amaxes(rows);
  const int64_t width = out.rows ? out.rows.cols : out.columns.rows;
  parallel_for(rows, kPieceRows, [&](int64_t first, int64_t last) {
    const int64_t padded = round_up(last - first, kFp8Multiple);
    std::vector<uint8_t> codes(padded * width);
    for (int64_t row = first; row < last; ++row) {
      Row values = make(row);
      sums.add(row, values);
      if (out.wide) write_row(out.wide, row, values);
      if (!out.slot) continue;
      if (out.wide) round_to(out.wide.dtype, values);
      amaxes[row] = amax_of(values);
      if (!out.has_fp8()) continue;
      const float scale = out.slot.as<ScaleSlot>()->scale;
      for (float& value : values) value *= scale;
      uint8_t* row_codes = &codes[(row - first) * width];
      encode(values, out.fp8_dtype(), row_codes);
      if (out.rows) std::memcpy(out.rows.row(row), row_codes, width);
    }
    if (out.columns) write_transposed(out.columns, first, padded, codes);
  });
  sums.finish();
  if (out.record_amax) raise_amax(out.slot, amax_of(amaxes));
}

}  // namespace quaver::cpu
