#include "layers/models/device_batch.h"

#include <algorithm>
#include <numeric>

#include "core/error.h"

namespace quaver {

DeviceBatch::DeviceBatch(Device& device, const BatchLayout& layout, int64_t samples) {
  const auto field = [&](int64_t per_sample, bool present = true) {
    return present && per_sample > 0 ? device.allocate(DType::i32, samples * per_sample, 1) : Tensor{};
  };
  tokens = field(layout.sequence);
  targets = field(layout.targets_per_sample());
  decoder_tokens = field(layout.target_sequence);
  predicted_rows = field(layout.predictions);
  token_types = field(layout.sequence, layout.predictions > 0);
  sequences = {.samples = samples,
               .length = layout.sequence,
               .lengths = field(1, layout.padded),
               .segments = field(layout.sequence, layout.isolated),
               .positions = field(layout.sequence, layout.isolated)};
  decoder_sequences = {.samples = samples, .length = layout.target_sequence};
  notes = TargetNotes(device, layout, targets.rows);
}

void DeviceBatch::upload(Device& device, const Batch& batch, int64_t first) const {
  const int64_t samples = sequences.samples;
  const auto values_for = [&](const Tensor& field, const std::vector<int32_t>& values) {
    const int64_t per_sample = field.rows / samples;
    if (std::ssize(values) < (first + samples) * per_sample)
      throw Error("the batch does not have the model's layout");
    return values.data() + first * per_sample;
  };
  const auto send = [&](const Tensor& field, const std::vector<int32_t>& values) {
    if (field) device.upload(field, values_for(field, values));
  };
  send(tokens, batch.tokens);
  send(targets, batch.targets);
  send(decoder_tokens, batch.decoder_tokens);
  send(token_types, batch.token_types);
  send(sequences.lengths, batch.lengths);
  send(sequences.segments, batch.segments);
  send(sequences.positions, batch.positions);
  if (notes) {
    std::vector<int64_t> places(targets.rows);
    std::iota(places.begin(), places.end(), first * targets.rows / samples);
    notes.upload(device, batch, places, targets.rows);
  }
  if (!predicted_rows) return;
  const int32_t* predicted = values_for(predicted_rows, batch.predicted);
  std::vector<int32_t> rows(predicted_rows.rows);
  for (int64_t i = 0; i < predicted_rows.rows; ++i) {
    rows[i] =
        static_cast<int32_t>(i / (predicted_rows.rows / samples) * (tokens.rows / samples) + predicted[i]);
  }
  device.upload(predicted_rows, rows.data());
}

Batch blank_batch(const BatchLayout& layout, int64_t samples) {
  const auto filled = [&](int64_t per_sample, int64_t value = 0) {
    return std::vector<int32_t>(samples * per_sample, static_cast<int32_t>(value));
  };
  return {.samples = samples,
          .tokens = filled(layout.sequence),
          .targets = filled(layout.targets_per_sample(), kNoTarget),
          .decoder_tokens = filled(layout.target_sequence),
          .predicted = filled(layout.predictions),
          .token_types = filled(layout.predictions > 0 ? layout.sequence : 0),
          .lengths = filled(layout.padded ? 1 : 0, layout.sequence),
          .segments = filled(layout.isolated ? layout.sequence : 0),
          .positions = filled(layout.isolated ? layout.sequence : 0),
          .spans = filled(layout.pooled ? layout.targets_per_sample() : 0),
          .sides = filled(layout.paired ? layout.targets_per_sample() : 0),
          .references = std::vector<float>(layout.paired ? samples * layout.targets_per_sample() : 0)};
}

bool has_layout(const Batch& batch, const BatchLayout& layout) {
  const auto has = [&](const std::vector<int32_t>& field, int64_t per_sample, bool needed = true) {
    return !needed || std::ssize(field) == batch.samples * per_sample;
  };
  return has(batch.tokens, layout.sequence) && has(batch.targets, layout.targets_per_sample()) &&
         has(batch.decoder_tokens, layout.target_sequence) && has(batch.predicted, layout.predictions) &&
         has(batch.token_types, layout.sequence, layout.predictions > 0) &&
         has(batch.lengths, 1, layout.padded) && has(batch.segments, layout.sequence, layout.isolated) &&
         has(batch.positions, layout.sequence, layout.isolated);
}

int64_t count_targets(const Batch& batch) {
  if (!batch.sides.empty()) return std::ranges::count(batch.sides, kOpensPair);
  return std::ssize(batch.targets) - std::count(batch.targets.begin(), batch.targets.end(), kNoTarget);
}

}  // namespace quaver
