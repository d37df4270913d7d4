#include <algorithm>

#include "core/convert.h"
#include "core/parallel.h"
#include "kernels/cpu/ops.h"
#include "kernels/cpu/rows.h"

namespace quaver::cpu {
namespace {

constexpr int64_t kPiece = 64 * kPacketBlock;

void raise(const Tensor& amax, std::span<const float> amaxes) {
  if (amax) *amax.as<float>() = std::max(*amax.as<float>(), amax_of(amaxes));
}

// Calls `body(row, index, block)` with each block of each row.
void for_each_block(const Tensor& values, const std::function<void(int64_t, int64_t, const Tensor&)>& body) {
  const int64_t blocks = ceil_div(values.cols, kPacketBlock);
  parallel_for(values.rows * blocks, kPiece / kPacketBlock, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t first = i % blocks * kPacketBlock;
      body(i / blocks, i % blocks,
           values.row_range(i / blocks, 1).col_range(first, std::min(kPacketBlock, values.cols - first)));
    }
  });
}

PacketBlock& block_at(const Tensor& packets, int64_t row, int64_t index) {
  return packets.row_range(row, 1).as<PacketBlock>()[index];
}

// The first `count` values of one block of packets, or of BF16 rows.
Row term_at(const Tensor& terms, int64_t row, int64_t index, int64_t count) {
  if (terms.dtype == DType::bf16) return read_row(terms.col_range(index * kPacketBlock, count), row);
  const PacketBlock& block = block_at(terms, row, index);
  Row values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = block.value(i);
  return values;
}

}  // namespace

void run(const Recast& op) {
  const Elements x = op.x.elements();
  const Elements y = op.y.elements();
  const int64_t cols = op.x.payload.cols;
  Row amaxes(ceil_div(op.x.payload.size(), kPiece));
  parallel_for(op.x.payload.size(), kPiece, [&](int64_t first, int64_t last) {
    uint32_t bits = 0;
    for (int64_t i = first; i < last; ++i)
      bits = std::max(bits, recast_element(op.kind, x, y, i / cols, i % cols));
    amaxes[first / kPiece] = float_from_bits(bits);
  });
  raise(op.amax, amaxes);
}

void run(const ChangeMeta& op) {
  const float number = op.device_number ? *op.device_number.as<float>() : op.number;
  const bool finite =
      change_meta(op.change, op.meta.pointers(), op.window.as<float>(), op.window.cols, number);
  if (op.found_inf && !finite) *op.found_inf.as<float>() = 1;
}

void run(const Transpose& op) {
  for_each_row(op.y.rows, [&](int64_t col) {
    std::byte* out = op.y.row(col);
    for (int64_t row = 0; row < op.y.cols; ++row)
      out[row] = row < op.x.rows ? op.x.row(row)[col] : std::byte{};
  });
}

void run(const Pack& op) {
  for_each_block(op.values, [&](int64_t row, int64_t index, const Tensor& block) {
    Row values = read_row(block, 0);
    values.resize(kPacketBlock);
    const float scale = packet_scale(bits_of(amax_of(values)));
    for (float& value : values) value *= scale;
    PacketBlock& out = block_at(op.packets, row, index);
    out.scale_inv = 1 / scale;
    encode(values, DType::e4m3, out.codes);
  });
}

void run(const AddPackets& op) {
  for_each_block(op.values, [&](int64_t row, int64_t index, const Tensor& block) {
    Row sums = op.accumulate ? read_row(block, 0) : Row(block.cols);
    for (; row < op.terms.rows; row += op.values.rows)
      std::ranges::transform(sums, term_at(op.terms, row, index, block.cols), sums.begin(), std::plus());
    write_row(block, 0, sums);
  });
}

}  // namespace quaver::cpu
