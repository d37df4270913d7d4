#include "kernels/ops/pieces.h"

#include <fmt/format.h>

#include "kernels/ops/checker.h"

namespace quaver {

Cost NumberRows::check() const {
  Checker check("number_rows");
  check.require(first >= 0 && length > 0, "the first row is negative, or the samples are empty");
  check.list("samples", samples, DType::i32, samples.rows);
  check.list("places", places, DType::i32, samples.rows);
  return check.cost();
}
std::string NumberRows::label() const { return fmt::format("number_rows {}", samples.rows); }

Cost PlaceIds::check() const {
  Checker check("place_ids");
  check.require(piece.count > 0, "the piece is empty");
  check.list("ids", ids, DType::i32, ids.rows);
  check.list("or_any", or_any, DType::i32, ids.rows);
  check.list("or_end", or_end, DType::i32, ids.rows);
  return check.cost();
}
std::string PlaceIds::label() const { return fmt::format("place_ids {}", ids.rows); }

Cost ZeroOtherRows::check() const {
  Checker check("zero_other_rows");
  check.wide("x", x, x.rows, x.cols);
  check.list("ids", ids, DType::i32, x.rows);
  return check.cost();
}
std::string ZeroOtherRows::label() const { return fmt::format("zero_other_rows {}x{}", x.rows, x.cols); }

LossPieces MergeLosses::view() const {
  return {pieces.as<float>(),        targets.as<int32_t>(), losses.as<float>(),
          pieces.rows / losses.rows, losses.rows,           vocab};
}

Cost MergeLosses::check() const {
  Checker check("merge_losses");
  check.require(losses.rows > 0 && pieces.rows % losses.rows == 0, "each piece needs all rows");
  check.require(vocab >= pieces.rows / losses.rows, "a piece of the vocabulary is empty");
  check.list("pieces", pieces, DType::f32, 2 * pieces.rows);
  check.list("targets", targets, DType::i32, losses.rows);
  check.list("losses", losses, DType::f32, 2 * losses.rows);
  return check.cost();
}
std::string MergeLosses::label() const { return fmt::format("merge_losses {}", losses.rows); }

}  // namespace quaver
