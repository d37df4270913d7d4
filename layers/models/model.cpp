#include "layers/models/model.h"

#include <algorithm>
#include <cmath>

#include "layers/heads/picked_rows.h"
#include "layers/heads/pooling_head.h"
#include "layers/heads/preference_head.h"

namespace quaver {
namespace {

std::optional<TransformSpec> transform_of(const ModelSpec& spec) {
  if (!spec.has_labels() || spec.pooler == Pooler::transform)
    return {{"head.transform.dense", spec.layer.activation, "head.transform.norm", spec.layer.mlp_bias}};
  if (spec.tuning == Tuning::tag || spec.pooler == Pooler::none) return std::nullopt;
  return {{"head.pooler", spec.pooler == Pooler::relu ? std::optional(Activation::relu) : std::nullopt}};
}

std::unique_ptr<Head> make_head(Builder& builder, const ModelSpec& spec, Parameter& tokens, int64_t chunk) {
  const LayerSpec& layer = spec.layer;
  const float deviation = spec.zero_head ? 0 : layer.matrix_std(layer.hidden);
  LinearSpec projection = plain_linear("head", layer.hidden, spec.vocab, deviation, spec.head_bias,
                                       builder.vocab_split(spec.vocab));
  if (spec.tied) projection.tied_weight = &tokens;
  if (spec.has_labels()) {
    projection = plain_linear("head.classifier", layer.hidden, std::max<int64_t>(std::ssize(spec.labels), 2),
                              deviation, spec.task == Task::masked_tokens);
  }
  if (spec.has_labels() || spec.task == Task::masked_tokens)
    return std::make_unique<PoolingHead>(builder, layer, transform_of(spec), projection, chunk);
  if (spec.tuning == Tuning::preference)
    return std::make_unique<PreferenceHead>(builder, projection, chunk, spec.preference_beta);
  return std::make_unique<TokenHead>(builder, projection, chunk);
}

HeadInputs head_inputs(const DeviceBatch& batch) {
  return {batch.targets, batch.predicted_rows, batch.notes.spans, batch.notes.sides, batch.notes.references};
}

// Patterns for what is trained whole beside LoRA's adapters.
std::vector<std::string> trained_whole(const ModelSpec& spec) {
  std::vector<std::string> patterns;
  if (spec.lora.rank == 0) return patterns;
  if (spec.lora.embeddings) patterns = {"embedding.tokens.weight", "head.weight", "head.bias"};
  if (spec.has_labels()) patterns.emplace_back("head.*");
  return patterns;
}

Tensor uploaded(const Step& step, const std::vector<int32_t>& values) {
  Tensor list = step.device.allocate(DType::i32, std::ssize(values), 1);
  step.device.upload(list, values.data());
  return list;
}

}  // namespace

Model::Model(const ModelSpec& spec, const BatchLayout& layout, const Recipe& recipe, int64_t head_chunk,
             const Peers* peers)
    : spec_(spec),
      parameters_(spec.lora.rank > 0 ? std::vector<std::string>{"*"} : spec.frozen, trained_whole(spec)),
      scales_(recipe) {
  Builder builder(parameters_, scales_, spec.lora, peers);
  const LayerSpec& layer = spec.layer;
  const bool rescaled = spec.tied && spec.shrinks_tied_output;
  Parameter& tokens = add_table(builder, "embedding.tokens.weight", spec.vocab, layer.hidden,
                                spec.token_std(), kVocabMultiple, builder.vocab_split(spec.vocab));
  const StackSpec first{.layers = spec.layers, .sequence = layout.sequence, .mask = layer.mask};
  if (spec.decoder_layers == 0) {
    stack_.emplace(builder, spec, first, tokens);
  } else {
    StackSpec encoder = first;
    encoder.prefix = "encoder.";
    encoder_.emplace(builder, spec, encoder, tokens);
    const StackSpec decoder{.prefix = "decoder.",
                            .layers = spec.decoder_layers,
                            .sequence = layout.target_sequence,
                            .type = LayerType::decoder,
                            .output_scale = rescaled ? 1 / std::sqrt(static_cast<float>(layer.hidden)) : 1};
    stack_.emplace(builder, spec, decoder, tokens);
  }

  Builder head = builder.for_head();
  head_unit_ = head.unit();
  head_ = make_head(head, spec, tokens, head_chunk);
  unaligned_ = builder.unaligned();
  adapters_ = builder.adapters();
}

void Model::allocate(Device& device, Precision precision, bool with_gradients) {
  scales_.allocate(device);
  parameters_.allocate(device, precision, scales_, with_gradients);
  for (const std::shared_ptr<Adapter>& adapter : adapters_) adapter->allocate(device, precision);
  if (encoder_) encoder_->allocate(device, spec_);
  stack_->allocate(device, spec_);
}

void Model::refresh_adapters(Device& device) {
  for (const std::shared_ptr<Adapter>& adapter : adapters_) adapter->refresh(device);
}

void Model::fuse_adapters(Device& device) {
  for (const std::shared_ptr<Adapter>& adapter : adapters_) adapter->fuse(device);
}

void Model::unfuse_adapters(Device& device) {
  for (const std::shared_ptr<Adapter>& adapter : adapters_) adapter->unfuse(device);
}

Tensor Model::features(const Step& step, const DeviceBatch& batch, Saved& saved, KeyCache* cache) const {
  saved.stack_inputs = {batch.tokens, batch.token_types, batch.sequences};
  if (encoder_) {
    saved.encoder_inputs = std::move(saved.stack_inputs);
    const Tensor memory = encoder_->forward(step, saved.encoder_inputs, saved.encoder);
    saved.stack_inputs = {.tokens = batch.decoder_tokens,
                          .sequences = batch.decoder_sequences,
                          .cross = {.memory = memory, .memory_sequences = batch.sequences, .cache = cache}};
  }
  saved.stack_inputs.cache = cache;
  return stack_->forward(step, saved.stack_inputs, saved.stack);
}

void Model::run(const Step& step, const DeviceBatch& batch) const {
  Saved saved;
  Tensor hidden = features(step, batch, saved);
  Tensor grad;
  {
    const Acquired head(*head_unit_);
    grad = head_->loss(step, std::move(hidden), head_inputs(batch));
  }
  if (!step.training()) return;
  head_unit_->ready();
  const int64_t tokens = batch.tokens.rows;
  const Tensor dmemory =
      encoder_ ? step.device.zeros(step.dtype, round_up(tokens, kFp8Multiple), grad.cols) : Tensor{};
  stack_->backward(step, std::move(grad), head_->returns_term(), saved.stack_inputs, std::move(saved.stack),
                   dmemory);
  if (!encoder_) return;
  encoder_->backward(step, dmemory.row_range(0, tokens), true, saved.encoder_inputs,
                     std::move(saved.encoder));
}

Tensor Model::logits(const Step& step, const DeviceBatch& batch, int64_t first, int64_t count) const {
  Saved saved;
  Tensor hidden = features(step, batch, saved);
  const Acquired head(*head_unit_);
  return head_->logits(step, std::move(hidden), head_inputs(batch), first, count);
}

Tensor Model::first_logits(const Step& step, const DeviceBatch& batch, const std::vector<int32_t>& lengths,
                           KeyCache& cache) const {
  cache = {};
  Saved saved;
  Tensor hidden = features(step, batch, saved, &cache);
  cache.lengths = lengths;
  const int64_t samples = std::ssize(lengths);
  std::vector<int32_t> last_rows(samples);
  for (int64_t sample = 0; sample < samples; ++sample)
    last_rows[sample] = static_cast<int32_t>(sample * (hidden.rows / samples) + lengths[sample] - 1);
  hidden = pick_rows(step, hidden, uploaded(step, last_rows));
  const Acquired head(*head_unit_);
  return head_->logits(step, std::move(hidden), {}, 0, samples);
}

Tensor Model::next_logits(const Step& step, const DeviceBatch& batch, KeyCache& cache,
                          const std::vector<int32_t>& tokens) const {
  const int64_t samples = std::ssize(tokens);
  std::vector<int32_t> lengths = cache.lengths;
  for (int32_t& length : lengths) ++length;
  if (spec_.window > 0) {
    const int64_t keys = batch.sequences.length;
    std::vector<uint8_t> too_far(samples * keys);
    for (int64_t sample = 0; sample < samples; ++sample)
      std::fill_n(&too_far[sample * keys], std::max<int64_t>(lengths[sample] - spec_.window, 0), 1);
    cache.too_far = step.device.allocate(DType::u8, samples, keys);
    step.device.upload(cache.too_far, too_far.data());
  }
  const StackInputs inputs{.tokens = uploaded(step, tokens),
                           .sequences = {.samples = samples,
                                         .lengths = uploaded(step, lengths),
                                         .positions = uploaded(step, cache.lengths)},
                           .cross = {.memory_sequences = batch.sequences, .cache = &cache},
                           .cache = &cache};
  Stack::Saved saved;
  const Tensor hidden = stack_->forward(step, inputs, saved);
  cache.lengths = std::move(lengths);
  cache.too_far = {};
  const Acquired head(*head_unit_);
  return head_->logits(step, hidden, {}, 0, samples);
}

}  // namespace quaver
