#include "engine/config/schema.h"

#include <algorithm>
#include <cmath>

#include "engine/config/model_keys.h"
#include "engine/config/optimizer_keys.h"
#include "engine/config/record_keys.h"
#include "engine/families/family.h"

namespace quaver::config {
namespace {

constexpr int64_t kMostBatch = 1 << 22;
constexpr int64_t kMostTokens = 1000 * kAnyCount;
constexpr int kMostHistory = 1 << 16;

// clang-format off
void add_run(Schema& s, RunConfig& run) {
  using enum DeviceChoice;
  add(s, "run.dir", path(run.dir), "The run folder.")
      .otherwise("`runs/NAME` in the working directory, for `NAME.yaml`");
  add(s, "run.seed", whole(run.seed), "Seeds the weights, the data order, masking and dropout.").fixed();
  add(s, "run.device", choice(run.device, {{"auto", automatic}, {"cuda", cuda}, {"cpu", cpu}}),
      "`auto` takes the GPU, or the CPU on a machine that has none.");
  add(s, "run.kernels", choice(run.kernels, {{"auto", KernelSet::automatic}, {"portable", KernelSet::portable}}),
      "`portable` uses nothing that only a Hopper GPU has.");
  add(s, "run.deterministic", flag(run.deterministic), "Makes GPU runs repeat bit for bit.");
  add(s, "run.timeout_s", real(run.timeout_s, kPositive), "Seconds to wait for another rank.");
  add(s, "run.time_limit_s", real(run.time_limit_s, kNotNegative),
      "Saves and stops after this many seconds; 0 is no limit.");
  add(s, "run.cuda_graph", flag(run.cuda_graph), "Replays the step as a CUDA graph.");
}

void add_data(Schema& s, DataConfig& data, const Task& task) {
  const auto hides_spans = [&] { return task == Task::hidden_spans; };
  const auto masks_tokens = [&] { return task == Task::masked_tokens; };
  add(s, "data.train", paths(data.train), "Text, records or token files; folders and globs too.");
  add(s, "data.weights", reals(data.weights, kPositive),
      "Each entry of `train`'s share of the samples; if empty, its size.");
  add(s, "data.validation", paths(data.validation), "As `train`; if empty, the validation split of a folder, or else the end of `train`.");
  add(s, "data.validation_fraction", real(data.validation_fraction, kBelowOne),
      "How much is held out if `validation` is empty.");
  add(s, "data.tokenizer", path_or("bytes", data.tokenizer),
      "A tokenizer.json, a SentencePiece model, a folder with one, or a hub name.").fixed();
  add(s, "data.sequence", whole(data.sequence, 1, kMostWidth), "Tokens a sample.").fixed();
  add(s, "data.mask_rate", real(data.mask_rate, {.least = 0, .most = 0.5, .excludes_least = true}),
      "The share of tokens that are hidden and predicted.")
      .only_with(describe_families({Task::masked_tokens, Task::hidden_spans}).c_str(), [=] { return masks_tokens() || hides_spans(); });
  add(s, "data.mean_span", real(data.mean_span, {.least = 1}), "The mean length of a hidden span.")
      .only_with(describe_families({Task::hidden_spans}).c_str(), hides_spans);
  add(s, "data.target_sequence", whole(data.target_sequence, 3, kMostWidth), "Decoder tokens a sample.")
      .otherwise("5/3 of `mask_rate` x `sequence`, up to a multiple of 16", [&] {
        const double tokens = static_cast<double>(data.sequence) * data.mask_rate * 5 / 3;
        data.target_sequence = round_up(std::max<int64_t>(std::llround(tokens), 1), 16);
      }).only_with(describe_families({Task::hidden_spans}).c_str(), hides_spans).fixed();
  add(s, "data.predictions", whole(data.predictions, 1, kMostWidth), "The most masked positions a sample.")
      .otherwise("`mask_rate` x `sequence`, rounded up", [&] {
        data.predictions = std::llround(std::ceil(static_cast<double>(data.sequence) * data.mask_rate));
      }).only_with(describe_families({Task::masked_tokens}).c_str(), masks_tokens).fixed();
  add(s, "data.pack", flag_or_auto(data.pack),
      "Whether documents share a sample; `auto` packs text, but not prompts with answers.");
  add(s, "data.isolate", flag(data.isolate), "Keeps attention within each document of a packed sample.");
  add(s, "data.delimiter", whole_or("auto", data.delimiter, 0, kMostWidth),
      "The id between documents of plain text; `auto` is the tokenizer's end of text.");
  add_record_keys(s, data);
  add(s, "data.token_bytes", choice(data.token_bytes, {{"2", 2}, {"4", 4}}),
      "The width of a token in a `.bin` file that has no header.");
  add(s, "data.check_tokens", flag(data.check_tokens),
      "Checks every id before step 1; if false, each is checked when it is read.");
  add(s, "data.cache", path(data.cache),
      "The folder for tokenized text; if null, `quaver/tokens` in the user's cache.");
}

void add_train(Schema& s, TrainConfig& train) {
  using enum Recompute;
  constexpr const char* kLength = "the run's length";
  Field steps = whole(train.steps, 1);
  steps.write = [&] { return train.epochs || train.tokens ? "null" : std::to_string(train.steps); };
  add(s, "train.steps", steps, "Optimizer steps. A file gives only one of `steps`, `epochs` and `tokens`.")
      .one_way_to_give(kLength);
  add(s, "train.epochs", real_or("null", train.epochs, kPositive),
      "Passes over the training data, rounded up to a whole step.").one_way_to_give(kLength);
  add(s, "train.tokens", whole_or("null", train.tokens, 1, kMostTokens),
      "Tokens to read, padding left out, rounded up to a whole step.").one_way_to_give(kLength);
  add(s, "train.batch", whole(train.batch, 1, kMostBatch), "Samples a step, over all ranks.").fixed();
  add(s, "train.batch_ramp", shares_and_counts(train.batch_ramp, kMostRampStages, kMostBatch),
      "Until that share of the steps, a step has that many samples, and its rate is lower by the root of their share of `batch`.");
  add(s, "train.micro_batch", whole_or("auto", train.micro_batch, 1, kMostBatch),
      "Full samples a pass on one rank; it divides `batch`. `auto` is the most that fit.");
  add(s, "train.keep_padding", flag(train.keep_padding),
      "Pads short samples to `data.sequence`, instead of laying them end to end.");
  add(s, "train.eval_every", whole(train.eval_every, 0), "Steps between evaluations; 0 is never.");
  add(s, "train.eval_samples", whole(train.eval_samples, 0),
      "Samples an evaluation during training; 0 is the whole validation set.");
  add(s, "train.checkpoint_every", whole(train.checkpoint_every, 0),
      "Steps between checkpoints; 0 is never. The last step always saves.");
  add(s, "train.keep", whole(train.keep, 1), "Checkpoints to keep.");
  add(s, "train.keep_best", flag_or_auto(train.keep_best),
      "The checkpoint with the lowest `val_loss` outlives `keep`, as `RUN/best`. `true` also saves at each evaluation that is the lowest so far.");
  add(s, "train.recompute",
      choice(train.recompute, {{"none", none}, {"selective", selective}, {"full", full}}),
      "Saves memory: `selective` recomputes each MLP in backward, and `full` attention too.");
  add(s, "train.recompute_layers", whole_or("all", train.recompute_layers, 0, kMostLayers),
      "How many layers at the start of each stack do that.");
  add(s, "train.stop_at", whole_or("null", train.stop_at, 1),
      "Saves and stops after this step, leaving the schedule as it is.");
  add(s, "train.head_chunk", whole(train.head_chunk, 0),
      "Tokens whose logits exist at once; 0 is automatic.");
  add(s, "train.sampled_vocab", whole(train.sampled_vocab, 0, kMostWidth),
      "A training pass takes its softmax over so many ids: its targets, and others that change. A multiple of 128; 0 is all.");
  add(s, "train.sampled_until", real(train.sampled_until, kBelowOne),
      "The share of the steps that do so. The rest score the whole vocabulary.");
  add(s, "train.max_skipped_in_a_row", whole(train.max_skipped_in_a_row, 1),
      "A streak of this many skipped steps ends the run.");
  add(s, "train.sample_prompt", text(train.sample_prompt),
      "A decoder's run ends with a sample that continues this.");
  add(s, "train.sample_tokens", whole(train.sample_tokens, 0, kMostWidth),
      "That sample's length; 0 is no sample.");
}

void add_optimizer(Schema& s, Config& config) {
  using enum Decay;
  using enum OptimizerLevel;
  OptimizerConfig& optimizer = config.optimizer;
  const TrainConfig& train = config.train;
  Schedule& schedule = optimizer.schedule;
  add_optimizer_kind(s, config);
  add(s, "optimizer.lr", real(schedule.lr, kNotNegative), "The peak learning rate.")
      .also_named("optimizer.learning_rate");
  add(s, "optimizer.min_lr", real(schedule.min_lr, kNotNegative), "The rate at the last step.")
      .otherwise("`lr` / 10", [&] { schedule.min_lr = pretrains_with_muon(config) ? 0 : schedule.lr / 10; });
  add(s, "optimizer.warmup", steps_or_share(schedule.warmup, optimizer.warmup_share),
      "Steps of linear warm-up; may be longer than the run.");
  add(s, "optimizer.schedule", choice(schedule.decay, {{"cosine", cosine}, {"linear", linear},
                                                       {"constant", constant}, {"wsd", wsd}}),
      "What follows the warm-up. `wsd` holds the rate, then lowers it linearly.");
  add(s, "optimizer.decay_steps", steps_or_share(schedule.decay_steps, optimizer.decay_share),
      "The final steps, over which `wsd` lowers the rate.")
      .otherwise("a fifth of the steps", [&] {
        schedule.decay_steps = train.steps / 5;
        if (train.epochs || train.tokens) optimizer.decay_share = 0.2;
        if (pretrains_with_muon(config)) optimizer.decay_share = 0.6;
      });
  add(s, "optimizer.betas", reals(optimizer.betas, kBelowOne), "AdamW's decay rates.");
  add(s, "optimizer.eps", real(optimizer.eps, kPositive), "Added to AdamW's denominator.");
  add(s, "optimizer.weight_decay", real(optimizer.weight_decay, kNotNegative), "Decoupled weight decay.");
  add(s, "optimizer.clip", real(optimizer.clip, kNotNegative), "The largest gradient norm; 0 is off.");
  add(s, "optimizer.spike_factor", real(optimizer.spike_factor, kNotNegative),
      "Skips a step whose loss or gradient norm is this many times the recent mean; 0 is off.");
  add(s, "optimizer.level", choice(optimizer.level, {{"O0", o0}, {"O1", o1}, {"O2", o2}, {"O3", o3}}),
      "How much optimizer state is narrow; `O0` is all FP32.").fixed();
  add_update_rules(s, config);
}

void add_precision(Schema& s, PrecisionConfig& precision) {
  const auto dtype = [](DType& value) {
    return choice(value, {{"fp32", DType::f32}, {"bf16", DType::bf16}, {"fp16", DType::f16}});
  };
  add(s, "precision.dtype", dtype(precision.dtype), "The type of activations.");
  add(s, "precision.parameters", dtype(precision.parameters),
      "The type of the weights that the optimizer updates: `fp32`, or equal to `dtype`.").fixed();
  add(s, "precision.loss_scale", real(precision.loss_scale, kPositive),
      "The first value of `fp16`'s dynamic loss scale.");
}

void add_fp8(Schema& s, Config& config) {
  using enum Scaling;
  Recipe& fp8 = config.fp8;
  add(s, "fp8.enabled", flag(fp8.enabled), "Runs the GEMMs of linear layers in FP8.");
  add(s, "fp8.recipe",
      choice(fp8.scaling, {{"delayed", delayed}, {"current", current}, {"blockwise", blockwise}}),
      "Scales come from past steps, from the tensor itself, or from each block of 128.");
  add(s, "fp8.format", choice(fp8.format, {{"hybrid", Fp8Format::hybrid}, {"e4m3", Fp8Format::e4m3}}),
      "`hybrid` is E4M3 with E5M2 for gradients. E5M2 alone is too coarse for weights and inputs.")
      .otherwise("`e4m3` if blockwise, else `hybrid`",
                 [&] { if (fp8.scaling == blockwise) fp8.format = Fp8Format::e4m3; });
  add(s, "fp8.margin", whole(fp8.margin, 0, 32), "Powers of two of headroom in a delayed scale.");
  add(s, "fp8.interval", whole(fp8.interval, 1, 1 << 30), "Steps between updates of a delayed scale.");
  add(s, "fp8.amax_history_len", whole(fp8.amax_history_len, 1, kMostHistory),
      "Steps whose amax is remembered.")
      .fixed();
  add(s, "fp8.amax_compute_algo", choice(fp8.amax_rule, {{"most_recent", AmaxRule::most_recent},
                                                         {"max", AmaxRule::max}, {"min", AmaxRule::min}}),
      "Which amax of the history sets the scale.");
  add(s, "fp8.scaling_factor_compute_algo",
      choice(fp8.scale_rule, {{"exact", ScaleRule::exact}, {"pow2", ScaleRule::pow2}}),
      "`pow2` rounds scales down to a power of two.")
      .otherwise("`pow2` if blockwise, else `exact`",
                 [&] { if (fp8.scaling == blockwise) fp8.scale_rule = ScaleRule::pow2; });
  add(s, "fp8.reduce_amax", flag(fp8.reduce_amax), "Changes no result: each amax is taken over all ranks. `false` is ignored, or refused on several ranks with delayed scaling.");
  add(s, "fp8.calibrate", flag(fp8.calibrate), "Sets delayed scales from the first batch, instead of 1.");
  add(s, "fp8.calibrate_steps", whole(fp8.calibrate_steps, 0, 1 << 30),
      "The first steps, in which the delayed recipe measures each tensor before it casts it. They are slower.")
      .otherwise("12 if weights start at zero, else 0", [&] {
        const bool has_zeros = config.model.layer.zero_outputs || config.model.zero_head;
        if (has_zeros && fp8.calibrate && !config.model_from) fp8.calibrate_steps = 12;
      });
  add(s, "fp8.override_linear_precision", flags(fp8.keep_wide), "Keeps fprop, dgrad or wgrad out of FP8.");
  add(s, "fp8.fast_accumulation", flags(fp8.fast_accumulation),
      "Faster, coarser sums in fprop, dgrad or wgrad.")
      .otherwise("none if blockwise, else `[true, true, false]`",
                 [&] { if (fp8.scaling == blockwise) fp8.fast_accumulation = {}; });
  add(s, "fp8.first_wide_layers", whole(fp8.first_wide_layers, 0, kMostLayers),
      "Layers at the start of each stack that stay out of FP8.");
  add(s, "fp8.last_wide_layers", whole(fp8.last_wide_layers, 0, kMostLayers), "The same at the end.");
  add(s, "fp8.stored_transposes", whole(fp8.stored_transposes, 0, kMostLayers),
      "At `O3`, layers at the end of each stack that store their transposed weights too, which is faster.");
  add(s, "fp8.head", flag(fp8.head), "Runs the output head in FP8.");
}

void add_parallel(Schema& s, ParallelConfig& parallel) {
  add(s, "parallel.tensor", whole(parallel.tensor, 1, 1024), "Ranks that share each layer; it divides their number, `kv_heads` and `ffn`.");
  add(s, "parallel.zero", whole(parallel.zero, 0, 3),
      "What data-parallel ranks shard: 1 optimizer state, 2 gradients too, 3 weights too.");
  add(s, "parallel.bucket", whole(parallel.bucket, 1024, 1 << 30),
      "Elements of gradients that travel together.");
  add(s, "parallel.overlap", flag(parallel.overlap), "Sends gradients beside the backward pass, and gathers weights a layer ahead.");
  add(s, "parallel.ranks_per_host", whole_or("auto", parallel.ranks_per_host, 1, 1024),
      "Neighbouring ranks that fast links join. `auto` is those of a host, or 8 in a projection.");
  add(s, "parallel.share_gpus", flag(parallel.share_gpus), "Lets several ranks use one GPU, for tests.");
}

void add_lora(Schema& s, Config& config) {
  LoraSpec& lora = config.model.lora;
  const LayerSpec& layer = config.model.layer;
  add(s, "lora.rank", whole(lora.rank, 0, kMostLoraRank),
      "The rank of the adapters, which alone are trained; 0 is off.").fixed();
  add(s, "lora.alpha", real(lora.alpha, kPositive), "An adapter's output is multiplied by `alpha` / `rank`.");
  add(s, "lora.dropout", real(lora.dropout, kBelowOne), "On the input of the adapters.");
  add(s, "lora.merge", flag(lora.merge),
      "Casts each weight to FP8 together with its pairs, once a step, which is faster. It takes effect without `dropout`, and with `delayed` or `current` scaling.");
  add(s, "lora.fp8_base", flag(lora.fp8_base),
      "Holds the frozen matrices on the device in FP8 alone, and their true values in host memory. The pairs are then not merged.");
  add(s, "lora.targets", texts(lora.targets), "The projections that get a pair: q, k, v, o, gate, up, down.")
      .otherwise("all that the model has", [&] {
        lora.targets.assign(kLoraTargets.begin(), kLoraTargets.end());
        if (!layer.gated) std::erase(lora.targets, "gate");
      }).then([&] {
        std::ranges::sort(lora.targets, {}, [](const std::string& name) { return std::ranges::find(kLoraTargets, name); });
      }).only_with("`rank` above 0", [&] { return lora.rank > 0; }).fixed();
  add(s, "lora.embeddings", flag(lora.embeddings), "Also trains the token embedding and the head, whole.")
      .otherwise("whether `model.add_tokens` has any", [&] { lora.embeddings = !config.added_tokens.empty(); })
      .only_with("`rank` above 0", [&] { return lora.rank > 0; }).fixed();
}
// clang-format on

}  // namespace

Key& add(Schema& schema, const char* name, Field field, const char* help) {
  return schema.emplace_back(Key{.name = name, .field = std::move(field), .help = help});
}

Key& Key::also_named(const char* spelling) {
  other_name = spelling;
  return *this;
}

Key& Key::otherwise(const char* description, std::function<void()> assign) {
  default_text = description;
  set_default = std::move(assign);
  return *this;
}

Key& Key::only_with(const char* description, std::function<bool()> holds) {
  condition = description;
  condition_holds = std::move(holds);
  return *this;
}

Key& Key::then(std::function<void()> action) {
  after_read = std::move(action);
  return *this;
}

Key& Key::one_way_to_give(const char* subject) {
  rivalry = subject;
  return *this;
}

Key& Key::fixed() {
  is_fixed = true;
  return *this;
}

Schema schema_of(Config& config) {
  Schema schema;
  add_run(schema, config.run);
  add_family(schema, config);
  add_data(schema, config.data, config.model.task);
  add_model(schema, config);
  add_train(schema, config.train);
  add_optimizer(schema, config);
  add_precision(schema, config.precision);
  add_fp8(schema, config);
  add_parallel(schema, config.parallel);
  add_lora(schema, config);
  return schema;
}

}  // namespace quaver::config
