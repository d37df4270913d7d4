#include "engine/training/feeder.h"

#include "core/error.h"
#include "kernels/choice/choice.h"

namespace quaver {
namespace {

// Below this, filling a pass up to a tile could cost more than the fused GEMMs gain.
constexpr int64_t kFewestRowsToFill = 16 * PassCutter::kTile;

std::string flat_obstacle(const Config& config, const BatchLayout& layout, const DeviceOptions& options) {
  const LayerSpec& layer = config.model.layer;
  if (config.train.keep_padding) return "train.keep_padding is set";
  if (layer.mask == MaskType::none) return "with no attention mask, padding is attended to";
  if (layer.mask == MaskType::arbitrary) return "the attention mask is arbitrary";
  // Attention would draw by document, and no longer by sample.
  if (layout.isolated && layer.attention_dropout > 0) return "data.isolate is set with attention dropout";
  if (options.cpu) return "";
  return packing_obstacle(config.precision.dtype, layer.head_dim,
                          config.model.positions == Positions::relative, options.target());
}

// Whether full samples are faster flat too, because a few rows of filler let the fused GEMMs take them.
bool gains_by_filler(const Config& config, const BatchLayout& layout, int64_t micro_batch,
                     const DeviceOptions& options) {
  const auto misses_tile = [](int64_t rows) {
    return rows >= kFewestRowsToFill && rows % PassCutter::kTile != 0;
  };
  const bool keeps_attention = has_hopper_heads(config.precision.dtype, config.model.layer.head_dim,
                                                config.model.positions == Positions::relative);
  // A sampled softmax takes only whole micro-batches.
  return !options.cpu && options.card.sm90() && keeps_attention && config.fp8.enabled &&
         config.train.sampled_vocab == 0 &&
         (misses_tile(micro_batch * layout.sequence) || misses_tile(micro_batch * layout.target_sequence));
}

}  // namespace

Feeder::Feeder(Device& device, const Config& config, const BatchLayout& layout, int64_t micro_batch)
    : layout_(layout),
      causal_(config.model.layer.mask == MaskType::causal),
      cutter_(layout, micro_batch, layout.ragged || layout.ragged_validation),
      blank_rows_(cutter_.largest()),
      room_{{cutter_.largest(), true}},
      padded_(device, layout, micro_batch) {
  const std::string obstacle = flat_obstacle(config, layout, device.options());
  const bool fills = gains_by_filler(config, layout, micro_batch, device.options());
  if (layout.ragged) obstacle_ = obstacle;
  flat_training_ = obstacle.empty() && (layout.ragged || fills);
  flat_evaluation_ = obstacle.empty() && (layout.ragged_validation || fills);
  if (flat_training_ || flat_evaluation_) flat_.emplace(device, layout, causal_, cutter_.largest());
}

std::vector<PassPlan> Feeder::cut(const Batch& batch, Phase phase, const Agree& agree,
                                  const HasRoom& has_room) {
  std::vector<PassPlan> plans;
  if (!is_flat(phase)) {
    const int64_t micro_batch = padded_.sequences.samples;
    for (int64_t first = 0; first < batch.samples; first += micro_batch)
      plans.push_back({first, micro_batch});
    return plans;
  }

  if (!has_layout(batch, layout_)) throw Error("the batch does not have the model's layout");
  std::vector<PassRows> samples;
  samples.reserve(batch.samples);
  for (int64_t index = 0; index < batch.samples; ++index)
    samples.push_back(rows_needed(batch, index, layout_, causal_));
  plans = cutter_.cut(samples, agree(cutter_.fewest_passes(samples)));
  if (count_targets(batch) == 0) {
    for (PassPlan& plan : plans) plan.rows = blank_rows_;
    return plans;
  }
  // The arena was sized for the largest pass. A slightly smaller one can leave worse gaps, and need more.
  const auto fits = [&](const PassRows& rows) {
    if (!room_.contains(rows)) room_[rows] = has_room(rows);
    return room_[rows];
  };
  for (PassPlan& plan : plans) {
    while (!fits(plan.rows)) plan.rows = cutter_.larger(plan.rows);
  }
  return plans;
}

DeviceBatch Feeder::upload(Device& device, const Batch& batch, const PassPlan& plan) const {
  if (plan.rows != PassRows{}) return flat_->upload(device, batch, plan.first, plan.count, plan.rows);
  padded_.upload(device, batch, plan.first);
  return padded_;
}

}  // namespace quaver
