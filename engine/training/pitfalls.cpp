#include "engine/training/pitfalls.h"

#include <algorithm>
#include <cmath>

#include "core/log.h"

namespace quaver {
namespace {

bool has_short_text(const Batch& batch, int64_t length, bool is_isolated) {
  if (batch.unpadded_tokens() <= length) return true;
  for (std::size_t i = 1; is_isolated && i < batch.positions.size(); ++i) {
    if (batch.positions[i] == 0 && batch.positions[i - 1] < length && batch.targets[i - 1] != kNoTarget)
      return true;
  }
  return false;
}

}  // namespace

std::optional<int64_t> unstretched_length(const ModelSpec& model) {
  if (model.positions != Positions::rotary) return std::nullopt;
  if (model.rope.scaling == RopeScaling::dynamic) return model.max_positions;
  if (model.rope.scaling == RopeScaling::longrope) return model.rope.original_positions;
  return std::nullopt;
}

void warn_of_stretched_texts(const Config& config, const Dataset& data) {
  const std::optional<int64_t> length = unstretched_length(config.model);
  if (!length || config.data.sequence <= *length) return;
  constexpr int64_t kSamplesSeen = 256;
  const auto is_short = [&](const Batch& sample) {
    return has_short_text(sample, *length, data.layout().isolated);
  };
  // The last sample of plain text is short by chance.
  const int64_t held =
      data.layout().ragged_validation ? data.validation_samples() : data.validation_samples() - 1;
  bool found = false;
  for (int64_t index = 0; index < kSamplesSeen && !found; ++index) {
    found = (index < data.samples_per_epoch() && is_short(data.training(index, 1))) ||
            (index < std::max<int64_t>(held, std::min<int64_t>(data.validation_samples(), 1)) &&
             is_short(data.validation(index, 1)));
  }
  if (!found) return;
  log::warn(
      "with model.rope_scaling {0}, every text is stretched as one of data.sequence ({1}) tokens is, also "
      "those within "
      "the model's {2} positions, which transformers leaves alone; set data.sequence to {2} for those",
      config.model.rope.scaling == RopeScaling::dynamic ? "dynamic" : "longrope", config.data.sequence,
      *length);
}

void warn_of_rescaled_adapter(const LoraSpec& before, const LoraSpec& now,
                              const std::filesystem::path& folder) {
  if (before.rank == 0 || now.rank == 0 || before.scale() == now.scale()) return;
  log::warn(
      "lora.alpha is {0}, and the adapter in {1} was trained with {2}, so all that it has learned is "
      "multiplied by "
      "{3:.3g} before the first step; set lora.alpha to {2} to keep it",
      now.alpha, folder.string(), before.alpha, now.alpha / before.alpha);
}

void warn_of_untrained_endings(const Config& config, const StoredWeights& weights,
                               const ParameterStore& parameters, const Tokenizer& tokenizer,
                               const std::set<int32_t>& endings) {
  const auto head = std::ranges::find(
      parameters.all(), config.model.tied ? "embedding.tokens.weight" : "head.weight", &Parameter::name);
  if (endings.empty() || head == parameters.all().end() || head->trainable) return;
  const std::vector<float> rows = weights.read(head->parts.front());
  const int64_t width = head->cols;
  const int64_t count = std::ssize(rows) / width;
  const auto squared_distance = [&](int64_t one, int64_t other, double enough) {
    double sum = 0;
    for (int64_t i = 0; i < width && sum <= enough; ++i) {
      const double difference = rows[one * width + i] - (other < 0 ? 0 : rows[other * width + i]);
      sum += difference * difference;
    }
    return sum;
  };
  constexpr int64_t kTypicalRows = 256;
  double typical = 0;
  for (int64_t i = 0; i < kTypicalRows; ++i)
    typical += squared_distance(i * count / kTypicalRows, -1, INFINITY) / kTypicalRows;
  for (const int32_t id : endings) {
    if (id >= count) continue;
    // Within a tenth of its length of another row, or a hundredth of the usual length.
    const double square = squared_distance(id, -1, INFINITY);
    bool is_untrained = square <= 1e-4 * typical;
    for (int64_t other = 0; other < count && !is_untrained; ++other)
      is_untrained = other != id && squared_distance(id, other, 0.01 * square) <= 0.01 * square;
    if (!is_untrained) continue;
    log::warn(
        "{} ends the answers, but the model never learned that token and its head is frozen, so it will not "
        "learn to stop; {}",
        tokenizer.decode(std::span(&id, 1)),
        config.model.lora.rank > 0 ? "set lora.embeddings to true, or start from a chat model"
                                   : "take the head out of model.freeze");
  }
}

}  // namespace quaver
