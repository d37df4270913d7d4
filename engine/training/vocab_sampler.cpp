#include "engine/training/vocab_sampler.h"

#include <cmath>
#include <numeric>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "core/random.h"
#include "params/spec.h"

namespace quaver {

std::optional<Candidates> draw_candidates(std::span<const int32_t> targets, int64_t vocab, int64_t count,
                                          uint64_t draw) {
  Candidates chosen;
  std::vector<int32_t> places(vocab, kNoTarget);
  const auto place_of = [&](int64_t id) {
    if (places[id] == kNoTarget) {
      places[id] = static_cast<int32_t>(chosen.ids.size());
      chosen.ids.push_back(static_cast<int32_t>(id));
    }
    return places[id];
  };
  chosen.targets.reserve(targets.size());
  for (const int32_t target : targets)
    chosen.targets.push_back(target == kNoTarget ? kNoTarget : place_of(target));
  if (std::ssize(chosen.ids) > count) return std::nullopt;

  // Tokenizers number tokens by frequency. Steps of the golden ratio take some of each, and reach all in the
  // end.
  auto stride = static_cast<int64_t>(0.618 * static_cast<double>(vocab));
  while (std::gcd(stride, vocab) != 1) ++stride;
  for (auto id = static_cast<int64_t>(draw % vocab); std::ssize(chosen.ids) < count;
       id += id + stride < vocab ? stride : stride - vocab)
    place_of(id);
  return chosen;
}

VocabSampler::VocabSampler(Device& device, const Config& config, const BatchLayout& layout, bool flat)
    : ids_(device.allocate(DType::i32, config.train.sampled_vocab, 1)),
      vocab_(config.model.vocab),
      sequence_(layout.sequence),
      sampled_steps_(std::llround(config.train.sampled_until * static_cast<double>(config.train.steps))),
      key_(key_for(config.run.seed, "sampled vocabulary")) {
  if (flat || layout.ragged || layout.predictions > 0 || layout.target_sequence > 0)
    throw InputError("train.sampled_vocab needs a decoder, and packed text in full samples; remove the key");
}

Tensor VocabSampler::upload(Device& device, const Batch& batch, int64_t first, int64_t global_first,
                            int64_t steps_done, const Tensor& targets) {
  if (steps_done >= sampled_steps_) return {};
  const std::optional<Candidates> chosen =
      draw_candidates(std::span(batch.targets).subspan(first * sequence_, targets.rows), vocab_, ids_.rows,
                      random_u64(key_, static_cast<uint32_t>(global_first), steps_done));
  if (!chosen) {
    if (!std::exchange(warned_, true)) {
      log::warn(
          "a pass has more different targets than train.sampled_vocab, {}, and such passes score the whole "
          "vocabulary; raise it, or lower train.micro_batch",
          ids_.rows);
    }
    return {};
  }
  device.upload(ids_, chosen->ids.data());
  device.upload(targets, chosen->targets.data());
  return ids_;
}

}  // namespace quaver
