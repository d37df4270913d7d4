#include <cstring>

#include "core/error.h"
#include "kernels/cpu/ops.h"

namespace quaver::cpu {

void run(const NumberRows& op) {
  for (int64_t row = 0; row < op.samples.rows; ++row) {
    op.samples.as<int32_t>()[row] = static_cast<int32_t>((op.first + row) / op.length);
    op.places.as<int32_t>()[row] = static_cast<int32_t>((op.first + row) % op.length);
  }
}

void run(const PlaceIds& op) {
  for (int64_t row = 0; row < op.ids.rows; ++row) {
    const int32_t id = op.ids.as<int32_t>()[row];
    op.or_any.as<int32_t>()[row] = op.piece.place_or_any(id);
    op.or_end.as<int32_t>()[row] = op.piece.place_or_end(id);
  }
}

void run(const ZeroOtherRows& op) {
  for (int64_t row = 0; row < op.x.rows; ++row) {
    if (!op.piece.holds(op.ids.as<int32_t>()[row]))
      std::memset(op.x.row(row), 0, op.x.cols * size_of(op.x.dtype));
  }
}

void run(const MergeLosses& op) {
  const LossPieces pieces = op.view();
  for (int64_t row = 0; row < pieces.rows; ++row) {
    if (pieces.targets[row] >= op.vocab)
      throw Error("merge_losses: target {} in a vocabulary of {}", pieces.targets[row], op.vocab);
    pieces.merge(row);
  }
}

}  // namespace quaver::cpu
