#include "engine/config/checks.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "core/error.h"
#include "core/log.h"
#include "engine/config/spelling.h"
#include "kernels/ops/common.h"
#include "kernels/ops/norm.h"

namespace quaver::config {
namespace {

void check_heads(const ModelSpec& model, const Given& given) {
  const LayerSpec& layer = model.layer;
  if (given.find("model.head_dim") == nullptr && layer.hidden % layer.heads != 0) {
    given.fail({"model.heads", "model.hidden"},
               fmt::format("{} heads do not divide hidden {}; change one of them, or give model.head_dim",
                           layer.heads, layer.hidden));
  }
  if (layer.head_dim > kMostHeadDim) {
    given.fail({"model.heads", "model.hidden"},
               fmt::format("hidden {} over {} heads gives a head_dim of {}, and the most is {}", layer.hidden,
                           layer.heads, layer.head_dim, kMostHeadDim));
  }
  if (layer.heads % layer.kv_heads != 0) {
    given.fail({"model.kv_heads"},
               fmt::format("{} does not divide the {} heads", layer.kv_heads, layer.heads));
  }
  if (model.positions == Positions::rotary && layer.head_dim % 2 != 0) {
    given.fail({"model.head_dim", "model.heads", "model.hidden"},
               fmt::format("rotary positions need an even head_dim, and it is {}", layer.head_dim));
  }
}

void check_rotation(const ModelSpec& model, const Given& given) {
  if (model.positions != Positions::rotary) return;
  const int64_t width = model.rotary_width();
  if (width % 2 != 0 || width == 0) {
    given.fail({"model.rotary_share", "model.head_dim", "model.heads", "model.hidden"},
               fmt::format("a rotary_share of {} leaves {} of a head's {} elements, and they rotate in pairs",
                           model.rotary_share, width, model.layer.head_dim));
  }
  const RopeSpec& rope = model.rope;
  if (rope.scaling == RopeScaling::yarn && rope.theta <= 1)
    given.fail({"model.rope_theta"}, "yarn needs a base above 1");
  if (rope.scaling != RopeScaling::longrope) return;
  if (rope.original_positions < 2)
    given.fail({"model.rope_original_positions", "model.rope_scaling"},
               "longrope needs an original length above 1");
  for (const auto& [key, count] : {std::pair{"model.rope_short_factors", std::ssize(rope.short_factors)},
                                   {"model.rope_long_factors", std::ssize(rope.long_factors)}}) {
    if (count != width / 2)
      given.fail({key, "model.rope_scaling"},
                 fmt::format("{} has {} factors, and {} pairs rotate", key, count, width / 2));
  }
}

void check_options(const ModelSpec& model, const Given& given) {
  const LayerSpec& layer = model.layer;
  if (layer.qk_norm && layer.head_dim % 2 != 0)
    given.fail({"model.qk_norm", "model.head_dim"},
               fmt::format("qk_norm needs an even head_dim, and it is {}", layer.head_dim));
  if (layer.qk_norm && layer.qk_norm_whole && layer.heads * layer.head_dim > kWidestNorm) {
    given.fail({"model.qk_norm_whole", "model.heads"},
               fmt::format("a norm spans at most {} elements, and the queries have {}", kWidestNorm,
                           layer.heads * layer.head_dim));
  }
  if (model.zero_head && model.tied)
    given.fail({"model.zero_head"}, "a tied head is the token embedding; set model.tied to false");
  if (model.layer.parallel_branches && model.layer.residual_post_norm) {
    given.fail({"model.parallel_branches", "model.residual_post_norm"},
               "parallel branches share one residual, which cannot leave after both norms");
  }
}

void check_positions(const ModelSpec& model, const DataConfig& data, const Given& given) {
  const int64_t longest = std::max(data.sequence, data.target_sequence);
  if (model.positions == Positions::learned && model.max_positions < longest) {
    given.fail(
        {"model.max_positions", "data.target_sequence"},
        fmt::format("{} learned positions are too few for a sequence of {}", model.max_positions, longest));
  }
  if (model.rope.high_freq_factor <= model.rope.low_freq_factor) {
    given.fail({"model.rope_high_freq_factor", "model.rope_low_freq_factor"},
               fmt::format("the high factor {} must be above the low factor {}", model.rope.high_freq_factor,
                           model.rope.low_freq_factor));
  }
  if (model.relative_max_distance <= model.relative_buckets / 2) {
    given.fail({"model.relative_max_distance", "model.relative_buckets"},
               fmt::format("the largest distance, {}, must be above half of the {} buckets",
                           model.relative_max_distance, model.relative_buckets));
  }
}

void check_data(const Config& config, const Given& given) {
  const DataConfig& data = config.data;
  const bool hides_tokens = config.model.task != Task::next_token;
  constexpr int64_t kLeastMaskedSequence = 5;  // [CLS] a [SEP] b [SEP]
  if (hides_tokens && data.sequence < kLeastMaskedSequence) {
    given.fail({"data.sequence"},
               fmt::format("{} needs at least {} tokens", config.model.family, kLeastMaskedSequence));
  }
  if (data.predictions > data.sequence) {
    given.fail({"data.predictions"},
               fmt::format("{} is more than the sequence, {}", data.predictions, data.sequence));
  }
  if (!data.weights.empty() && data.weights.size() != data.train.size()) {
    given.fail({"data.weights"}, fmt::format("{} weights for the {} entries of data.train",
                                             data.weights.size(), data.train.size()));
  }
  if (data.isolate && hides_tokens) {
    given.fail({"data.isolate"},
               "only decoders isolate documents; `data.pack: false` gives each its own sample");
  }
  if (config.model.layer.mask == MaskType::arbitrary && !config.mask_file) {
    given.fail({"model.mask"}, "an arbitrary mask needs model.mask_file");
  }
}

void check_batch_ramp(const TrainConfig& train, const Given& given) {
  std::pair<double, int64_t> previous{};
  for (const auto& [share, samples] : train.batch_ramp) {
    if (share <= previous.first || samples < previous.second)
      given.fail({"train.batch_ramp"},
                 "the shares must rise from pair to pair, and the batch must not shrink");
    if (samples > train.batch)
      given.fail({"train.batch_ramp"},
                 fmt::format("{} samples are more than train.batch, {}", samples, train.batch));
    if (samples % train.micro_batch.value_or(1) != 0) {
      given.fail({"train.batch_ramp"}, fmt::format("{} samples are no multiple of train.micro_batch, {}",
                                                   samples, *train.micro_batch));
    }
    previous = {share, samples};
  }
}

void check_sampled_vocab(const Config& config, const Given& given) {
  if (config.train.sampled_vocab == 0) return;
  const ModelSpec& model = config.model;
  if (model.tuning != Tuning::none) given.fail({"train.sampled_vocab"}, "it does not go with model.task");
  if (config.train.sampled_vocab % 128 != 0)
    given.fail({"train.sampled_vocab"}, "expected a multiple of 128");
  if (!model.tied || model.head_bias || model.lora.rank > 0 || !model.frozen.empty())
    given.fail({"train.sampled_vocab"},
               "it needs a tied head with no bias, in a model that is trained whole");
}

void check_training(const Config& config, const Given& given) {
  const TrainConfig& train = config.train;
  if (train.micro_batch && train.batch % *train.micro_batch != 0) {
    given.fail({"train.micro_batch"},
               fmt::format("{} does not divide train.batch, {}", *train.micro_batch, train.batch));
  }
  check_batch_ramp(train, given);
  check_sampled_vocab(config, given);
  if (train.keep_best == true && train.eval_every == 0)
    given.fail({"train.keep_best"}, "the best is found by evaluations, and train.eval_every is 0");
  const Schedule& schedule = config.optimizer.schedule;
  if (schedule.min_lr > schedule.lr && schedule.decay != Decay::constant) {
    log::warn("optimizer.min_lr, {}, is above optimizer.lr, {}: the rate will rise", schedule.min_lr,
              schedule.lr);
  }
  const double spike_factor = config.optimizer.spike_factor;
  if (spike_factor > 0 && spike_factor <= 1) {
    given.fail({"optimizer.spike_factor"}, "a factor of 1 or less would skip ordinary steps; 0 turns it off");
  }
  const PrecisionConfig& precision = config.precision;
  if (precision.parameters != DType::f32 && precision.parameters != precision.dtype) {
    given.fail({"precision.parameters"},
               fmt::format("expected fp32 or precision.dtype, which is {}; found {}",
                           name_of(precision.dtype), name_of(precision.parameters)));
  }
  if (config.fp8.scaling == Scaling::blockwise && config.fp8.fast_accumulation != PerGemm{}) {
    given.fail({"fp8.fast_accumulation"}, "blockwise GEMMs cannot use fast accumulation");
  }
}

void check_rates(const Config& config, const Given& given) {
  const OptimizerConfig& optimizer = config.optimizer;
  for (const auto& [key, rate] : {std::pair{"optimizer.matrix_lr", optimizer.matrix_lr},
                                  {"optimizer.embedding_lr", optimizer.embedding_lr},
                                  {"optimizer.head_lr", optimizer.head_lr}}) {
    if (optimizer.schedule.lr == 0 && rate > 0.0 && given.find(key) != nullptr)
      given.fail({key}, "it follows the schedule of optimizer.lr, which is 0");
  }
  if (optimizer.head_lr && config.model.tied && !config.model.has_labels())
    log::warn("optimizer.head_lr does not reach a tied head, whose rate is optimizer.embedding_lr");
  if (config.model.lora.rank > 0 && (optimizer.matrix_lr || optimizer.embedding_lr || optimizer.head_lr))
    log::warn(
        "LoRA's adapters train with AdamW at optimizer.lr, whatever optimizer.kind and the other rates");
}

void check_task(const Config& config, const Given& given) {
  const ModelSpec& model = config.model;
  if (model.tuning == Tuning::none) return;
  if (model.tuning == Tuning::tag && model.task != Task::masked_tokens)
    given.fail({"model.task"}, fmt::format("tag needs an encoder, and this is {}", model.family));
  if (model.task == Task::hidden_spans)
    given.fail({"model.task"},
               "a model of two stacks learns from pairs of a source and a target; remove the key");
  if (model.tuning == Tuning::preference &&
      (model.task != Task::next_token || model.layer.mask != MaskType::causal))
    given.fail({"model.task"},
               fmt::format("preference needs a causal decoder, which this {} is not", model.family));
  if (config.data.isolate || config.data.pack == true) {
    given.fail({config.data.isolate ? "data.isolate" : "data.pack"},
               "with model.task, each record is a sample of its own; remove the key");
  }
  if (model.labels.size() == 1 || std::ssize(model.labels) > kMostLabels)
    given.fail({"model.labels"},
               fmt::format("expected 2 to {} labels; regression is not supported", kMostLabels));
  std::set<std::string> seen;
  for (const std::string& label : model.labels) {
    if (!seen.insert(label).second)
      given.fail({"model.labels"}, fmt::format("{} is there twice", excerpt(label)));
  }
}

void check_added_tokens(const Config& config, const Given& given) {
  if (config.added_tokens.empty()) return;
  if (std::ranges::count(config.added_tokens, "") > 0) given.fail({"model.add_tokens"}, "a token is empty");
  if (config.model.lora.rank > 0 && !config.model.lora.embeddings)
    given.fail({"lora.embeddings"}, "the rows of model.add_tokens would never be trained; remove the key");
}

void check_lora(const ModelSpec& model, const Given& given) {
  if (model.lora.rank == 0) return;
  if (!model.frozen.empty()) given.fail({"model.freeze"}, "with LoRA, the whole base model is frozen anyway");
  if (model.lora.targets.empty())
    given.fail({"lora.targets"}, "the list is empty, which leaves nothing to train");
  for (const std::string& target : model.lora.targets) {
    if (std::ranges::count(kLoraTargets, target) == 0)
      given.fail({"lora.targets"},
                 fmt::format("expected any of {}; found {}", fmt::join(kLoraTargets, ", "), target));
    if (target == "gate" && !model.layer.gated) given.fail({"lora.targets"}, "this model's MLP has no gate");
  }
}

void check_fp8_base(const Config& config, const Given& given) {
  if (!config.model.lora.fp8_base) return;
  const auto refuse = [&](const char* cause) {
    given.fail({"lora.fp8_base"}, fmt::format("{}; change that, or set lora.fp8_base to false", cause));
  };
  if (config.model.lora.rank == 0) refuse("lora.rank is 0, so there is no frozen base");
  if (!config.fp8.enabled) refuse("fp8.enabled is false, so no GEMM could read the base");
  if (config.fp8.keep_wide[kFprop] || config.fp8.keep_wide[kDgrad])
    refuse("fp8.override_linear_precision has fprop or dgrad read a wide base");
}

void check_split(const Config& config, const Given& given) {
  const std::string obstacle =
      config.parallel.tensor > 1 ? split_obstacle(config, config.parallel.tensor) : "";
  if (obstacle.empty()) return;
  std::vector<int64_t> fitting = {1};
  for (int64_t ranks = 2; ranks <= config.model.layer.kv_heads; ++ranks) {
    if (split_obstacle(config, ranks).empty()) fitting.push_back(ranks);
  }
  const int64_t most = fitting.back();
  fitting.pop_back();
  given.fail({"parallel.tensor"}, fmt::format("{}; use {}{}{}", obstacle, fmt::join(fitting, ", "),
                                              fitting.empty() ? "" : " or ", most));
}

}  // namespace

std::string split_obstacle(const Config& config, int64_t ranks) {
  const LayerSpec& layer = config.model.layer;
  if (layer.heads % ranks != 0) return fmt::format("{} does not divide the {} heads", ranks, layer.heads);
  if (layer.kv_heads % ranks != 0)
    return fmt::format("{} does not divide the {} key and value heads", ranks, layer.kv_heads);
  if (layer.ffn % ranks != 0) return fmt::format("{} does not divide the MLP's width, {}", ranks, layer.ffn);

  const auto uneven = [&](int64_t width, int64_t multiple, const char* user) {
    return fmt::format("{} ranks would cut a width of {} into pieces of {}, and {} needs multiples of {}",
                       ranks, width, width / ranks, user, multiple);
  };
  const int64_t queries = layer.heads * layer.head_dim;
  const int64_t keys_and_values = 2 * layer.kv_heads * layer.head_dim;
  const int64_t cross = config.model.decoder_layers > 0 ? keys_and_values : 0;
  const bool narrow = config.fp8.enabled || config.optimizer.level != OptimizerLevel::o0;
  // A width that is no multiple to begin with stays wide on any number of ranks.
  for (const int64_t width :
       {queries, queries + keys_and_values, cross, layer.ffn, layer.gated ? 2 * layer.ffn : 0}) {
    if (narrow && width % kFp8Multiple == 0 && width / ranks % kFp8Multiple != 0)
      return uneven(width, kFp8Multiple, config.fp8.enabled ? "FP8" : "optimizer.level");
  }
  const bool adapters_drop = config.model.lora.rank > 0 && config.model.lora.dropout > 0;
  for (const int64_t width :
       {adapters_drop ? queries : 0, adapters_drop || layer.activation_dropout > 0 ? layer.ffn : 0}) {
    if (width / ranks % DropoutMask::kRun != 0) return uneven(width, DropoutMask::kRun, "dropout");
  }
  return {};
}

void check_combinations(const Config& config, const Given& given) {
  check_heads(config.model, given);
  check_rotation(config.model, given);
  check_options(config.model, given);
  check_positions(config.model, config.data, given);
  check_data(config, given);
  check_training(config, given);
  check_rates(config, given);
  check_task(config, given);
  check_added_tokens(config, given);
  check_lora(config.model, given);
  check_fp8_base(config, given);
  check_split(config, given);
}

}  // namespace quaver::config
