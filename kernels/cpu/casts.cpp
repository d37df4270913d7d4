#include <algorithm>
#include <cstring>

#include "core/convert.h"
#include "kernels/cpu/ops.h"
#include "kernels/cpu/rows.h"
#include "kernels/math/scaling.h"

namespace quaver::cpu {
namespace {

// Quantises the matrix whose element (r, k) is value(r, k) into `codes`, block by block.
template <typename Value>
void cast_blocks(ScaleLayout layout, const Tensor& codes, const Tensor& scales, Value value) {
  const int64_t height = layout == ScaleLayout::tiles ? kScaleBlock : 1;
  for_each_row(ceil_div(codes.rows, height), [&](int64_t band) {
    const int64_t top = band * height;
    const int64_t rows = std::min(height, codes.rows - top);
    for (int64_t left = 0; left < codes.cols; left += kScaleBlock) {
      const int64_t cols = std::min(kScaleBlock, codes.cols - left);
      Row block(rows * cols);
      for (int64_t r = 0; r < rows; ++r) {
        for (int64_t k = 0; k < cols; ++k) block[r * cols + k] = value(top + r, left + k);
      }
      const float scale = measured_scale(amax_of(block), codes.dtype, ScaleRule::pow2, 0);
      scales.as<float>()[block_scale_index(layout, scales.stride, top, left)] = 1 / scale;
      for (float& element : block) element *= scale;
      for (int64_t r = 0; r < rows; ++r) {
        encode(std::span(block).subspan(r * cols, cols), codes.dtype, codes.row(top + r) + left);
      }
    }
  });
}

}  // namespace

void run(const Zero& op) { std::memset(op.out.data, 0, op.out.bytes()); }

void run(const Initialize& op) {
  for_each_row(op.out.rows, [&](int64_t row) {
    Row values(op.out.cols, op.mean);
    for (int64_t col = 0; op.deviation != 0 && col < op.out.cols; ++col) {
      values[col] += op.deviation * random_normal(op.key, op.first_row + row, op.first_col + col);
    }
    write_row(op.out, row, values);
  });
}

void run(const Cast& op) {
  produce(op.y, op.x.rows, [&](int64_t row) { return read_row(op.x, row); });
}

void run(const Blend& op) {
  for_each_row(op.x.rows, [&](int64_t row) {
    Row values = read_row(op.x, row);
    const Row before = read_row(op.share == 1 ? op.x : op.into, row);
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] = before[i] + op.share * (values[i] - before[i]);
    write_row(op.into, row, values);
  });
}

void run(const MeasureScale& op) {
  Row amaxes(op.x.rows);
  for_each_row(op.x.rows, [&](int64_t row) { amaxes[row] = amax_of(read_row(op.x, row)); });
  raise_amax(op.slot, amax_of(amaxes));
  ScaleSlot& slot = *op.slot.as<ScaleSlot>();
  raise_amax(op.watcher, slot.amax);
  set_scale(slot, measured_scale(slot.amax, op.dtype, op.rule, op.margin));
}

void run(const BlockCast& op) {
  const Row x = read_all(op.x);
  raise_amax(op.watcher, amax_of(x));
  const auto at = [&](int64_t row, int64_t col) { return row < op.x.rows ? x[row * op.x.cols + col] : 0.0F; };
  if (op.rows) cast_blocks(op.layout, op.rows, op.row_scales, at);
  if (op.columns) {
    cast_blocks(op.layout, op.columns, op.column_scales,
                [&](int64_t col, int64_t row) { return at(row, col); });
  }
}

void run(const UpdateScales& op) {
  const StepState& state = *op.state.as<StepState>();
  for (int64_t index = 0; index < op.slots.rows; ++index) {
    ScaleSlot& slot = op.slots.as<ScaleSlot>()[index];
    const float largest = op.largest.as<float>()[index];
    const float newest = take_amax(slot, largest);
    if (!op.history || state.skipped != 0 || newest == 0) continue;

    const std::span window(reinterpret_cast<float*>(op.history.row(index)), op.history.cols);
    window[0] = newest;
    const float amax = choose_amax(window.data(), op.history.cols, op.amax_rule);
    if (state.updates % op.interval == 0 && usable_amax(amax)) {
      set_scale(slot, scale_for(amax, largest, op.scale_rule, op.margin));
    }
    std::rotate(window.begin(), window.begin() + 1, window.end());
    window[0] = 0;
  }
}

}  // namespace quaver::cpu
