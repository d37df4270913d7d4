#include "layers/models/model.h"

#include <cmath>

#include "layers/heads/masked_head.h"

namespace quaver {
namespace {

std::unique_ptr<Head> make_head(Builder& builder, const ModelSpec& spec, Parameter& tokens, int64_t chunk) {
  const LayerSpec& layer = spec.layer;
  const float deviation = spec.zero_head ? 0 : layer.matrix_std(layer.hidden);
  LinearSpec projection = plain_linear("head", layer.hidden, spec.vocab, deviation, spec.head_bias);
  if (spec.tied) projection.tied_weight = &tokens;
  if (spec.task == Task::masked_tokens)
    return std::make_unique<MaskedHead>(builder, layer, projection, chunk);
  return std::make_unique<TokenHead>(builder, projection, chunk);
}

HeadInputs head_inputs(const DeviceBatch& batch) { return {batch.targets, batch.predicted_rows}; }

}  // namespace

Model::Model(const ModelSpec& spec, const BatchLayout& layout, const Recipe& recipe, int64_t head_chunk,
             const Peers* peers)
    : spec_(spec),
      parameters_(spec.lora.rank > 0 ? std::vector<std::string>{"*"} : spec.frozen),
      scales_(recipe) {
  Builder builder(parameters_, scales_, spec.lora, peers);
  const LayerSpec& layer = spec.layer;
  const bool rescaled = spec.tied && spec.shrinks_tied_output;
  Parameter& tokens = add_table(builder, "embedding.tokens.weight", spec.vocab, layer.hidden,
                                spec.token_std(), kVocabMultiple);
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
  stack_->backward(step, std::move(grad), saved.stack_inputs, std::move(saved.stack), dmemory);
  if (!encoder_) return;
  encoder_->backward(step, dmemory.row_range(0, tokens), saved.encoder_inputs, std::move(saved.encoder));
}

Tensor Model::logits(const Step& step, const DeviceBatch& batch, int64_t first, int64_t count,
                     KeyCache* cache) const {
  if (cache != nullptr) *cache = {};
  Saved saved;
  Tensor hidden = features(step, batch, saved, cache);
  if (cache != nullptr) cache->length = first + count;
  const Acquired head(*head_unit_);
  return head_->logits(step, std::move(hidden), head_inputs(batch), first, count);
}

Tensor Model::next_logits(const Step& step, const DeviceBatch& batch, KeyCache& cache, int32_t token) const {
  const auto position = static_cast<int32_t>(cache.length);
  const Tensor numbers = step.device.allocate(DType::i32, 3, 1);
  step.device.upload(numbers, std::array{token, position, position + 1}.data());
  const StackInputs inputs{
      .tokens = numbers.row_range(0, 1),
      .sequences = {.lengths = numbers.row_range(2, 1), .positions = numbers.row_range(1, 1)},
      .cross = {.memory_sequences = batch.sequences, .cache = &cache},
      .cache = &cache};
  Stack::Saved saved;
  const Tensor hidden = stack_->forward(step, inputs, saved);
  ++cache.length;
  const Acquired head(*head_unit_);
  return head_->logits(step, hidden, {}, 0, 1);
}

}  // namespace quaver
