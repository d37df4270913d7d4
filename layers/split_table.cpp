#include "layers/split_table.h"

namespace quaver {

IdRange own_ids(const Parameter& table) {
  const Piece piece = table.piece_of(table.parts.front());
  return {static_cast<int32_t>(piece.first_row), static_cast<int32_t>(piece.rows)};
}

PlaceIds place_among_own(const Step& step, const Parameter& table, const Tensor& ids) {
  const auto list = [&] { return step.device.allocate(DType::i32, ids.rows, 1); };
  PlaceIds places{ids, own_ids(table), list(), list()};
  step.run(places);
  return places;
}

Tensor look_up_own(const Step& step, const Parameter& table, const Tensor& ids) {
  Tensor rows = step.new_tensor(ids.rows, table.cols);
  step.run(Embed{{Lookup{values_of(&table), place_among_own(step, table, ids).or_any}}, rows});
  step.run(ZeroOtherRows{ids, own_ids(table), rows});
  return rows;
}

void add_to_own(const Step& step, const Parameter& table, const Tensor& ids, const Tensor& dout,
                const Tensor& grad) {
  step.run(ZeroOtherRows{ids, own_ids(table), dout});
  step.run(EmbedGrad{dout, {grad, place_among_own(step, table, ids).or_any}});
}

}  // namespace quaver
