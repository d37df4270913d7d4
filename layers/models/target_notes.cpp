#include "layers/models/target_notes.h"

namespace quaver {

TargetNotes::TargetNotes(Device& device, const BatchLayout& layout, int64_t rows) {
  if (layout.pooled) spans = device.allocate(DType::i32, rows, 1);
  if (!layout.paired) return;
  sides = device.allocate(DType::i32, rows, 1);
  references = device.allocate(DType::f32, rows, 1);
}

TargetNotes TargetNotes::upload(Device& device, const Batch& batch, std::span<const int64_t> places,
                                int64_t rows) const {
  const auto send_notes = [&]<typename Value>(const Tensor& field, const std::vector<Value>& all) {
    if (!field) return Tensor{};
    std::vector<Value> values(rows);
    for (std::size_t row = 0; row < places.size(); ++row) values.at(row) = all.at(places[row]);
    Tensor piece = field.row_range(0, rows);
    device.upload(piece, values.data());
    return piece;
  };
  TargetNotes pass;
  pass.spans = send_notes(spans, batch.spans);
  pass.sides = send_notes(sides, batch.sides);
  pass.references = send_notes(references, batch.references);
  return pass;
}

}  // namespace quaver
