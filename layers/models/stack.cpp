#include "layers/models/stack.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "core/convert.h"
#include "core/error.h"
#include "layers/models/positions.h"
#include "layers/split_table.h"

namespace quaver {

namespace {

// x * factor, with the factor rounded to the activations' type, as the pretrained models had it.
Tensor scaled(const Step& step, const Tensor& x, float factor) {
  round_to(step.dtype, std::span(&factor, 1));
  Tensor y = step.new_tensor(x.rows, x.cols);
  step.run(AddNorm{.norm = {.kind = NormKind::none, .output_scale = factor},
                   .stream = x,
                   .stats = step.device.allocate(DType::f32, x.rows, 2),
                   .y = {.wide = y}});
  return y;
}

StreamRows stream_rows(const Step& step, const RowShare& share) {
  const Sequences& rows = step.sequences;
  if (rows.flat()) return {share, share.entries_of(rows.owners), share.entries_of(rows.places)};
  const auto list = [&] { return step.device.allocate(DType::i32, share.count(), 1); };
  const NumberRows numbers{share.first(), rows.length, list(), list()};
  step.run(numbers);
  return {share, numbers.samples, numbers.places};
}

}  // namespace

Parameter& add_table(Builder& builder, const std::string& name, int64_t rows, int64_t cols, float deviation,
                     int64_t multiple, Axis split) {
  return builder.declare({.name = name,
                          .parts = {{name, rows, deviation}},
                          .cols = cols,
                          .role = Role::table,
                          .splits_by = split,
                          .multiple = multiple});
}

Stack::Stack(Builder& builder, const ModelSpec& model, const StackSpec& spec, Parameter& token_table)
    : spec_(spec),
      peers_(builder.peers()),
      tokens_(&token_table),
      position_offset_(model.position_offset),
      window_(model.window),
      embedding_scale_(model.scale_embeddings ? std::sqrt(static_cast<float>(model.layer.hidden)) : 1),
      embedding_dropout_{.site = builder.new_dropout_site()} {
  const LayerSpec& layer = model.layer;
  const auto table = [&](const std::string& name, int64_t rows, int64_t cols, Axis split = Axis::none) {
    return &add_table(builder, spec.prefix + name + ".weight", rows, cols, layer.init_std, 1, split);
  };
  if (model.positions == Positions::learned)
    positions_ = table("embedding.positions", model.position_offset + model.max_positions, layer.hidden);
  if (model.positions == Positions::relative)
    relative_bias_ =
        table("relative_bias", model.relative_buckets, layer.heads, Axis::inputs);  // a column a head
  if (model.token_types > 0) token_types_ = table("embedding.token_types", model.token_types, layer.hidden);

  if (model.embedding_norm) {
    NormSpec norm = norm_spec(spec.prefix + "embedding.norm", layer);
    norm.output_dropout = layer.dropout;
    embedding_norm_.emplace(builder, norm);
  } else {
    embedding_dropout_.rate = layer.dropout;
  }

  for (int64_t index = 0; index < spec.layers; ++index) {
    Builder own = builder.for_layer(index, spec.layers);
    units_.push_back(own.unit());
    const LayerPlan plan = model.layer_at(index);
    windowed_.push_back(plan.window > 0 && plan.window < spec.sequence);
    layers_.emplace_back(own, fmt::format("{}layers.{}", spec.prefix, index), plan.spec, spec.type,
                         spec.layers);
  }

  // If each layer ends in a norm, the last of those takes this one's place.
  NormSpec last = norm_spec(spec.prefix + "norm", layer, !layer.output_norm);
  if (model.output_dropout) last.output_dropout = layer.dropout;
  last.output_scale = spec.output_scale;
  last_norm_.emplace(builder, last);
}

void Stack::allocate(Device& device, const ModelSpec& model) {
  const int64_t sequence = spec_.sequence;
  std::vector<std::optional<RopeSpec>> ropes;
  angles_.assign(layers_.size(), {});
  for (std::size_t index = 0; index < layers_.size(); ++index) {
    std::optional<RopeSpec>& rope = ropes.emplace_back(model.layer_at(static_cast<int64_t>(index)).rope);
    // The norm of queries and keys comes with a rotation, which an endless stretch makes the identity.
    if (!rope && model.layer.qk_norm)
      rope = {.scaling = RopeScaling::linear, .factor = std::numeric_limits<double>::infinity()};
    angles_[index] = angles_[std::ranges::find(ropes, rope) - ropes.begin()];
    if (!rope || angles_[index]) continue;
    angles_[index] = device.allocate(DType::f32, sequence, model.layer.head_dim);
    device.upload(angles_[index], rotary_angles(model, *rope, sequence).data());
  }
  if (model.positions == Positions::relative) {
    std::vector<int32_t> buckets(2 * sequence - 1);
    for (int64_t i = 0; i < std::ssize(buckets); ++i) {
      buckets[i] = relative_bucket(i - (sequence - 1), spec_.mask != MaskType::causal, model.relative_buckets,
                                   model.relative_max_distance);
    }
    buckets_ = device.allocate(DType::i32, std::ssize(buckets), 1);
    device.upload(buckets_, buckets.data());
  }
  if (spec_.mask == MaskType::arbitrary) {
    if (std::ssize(model.hidden_keys) != sequence * sequence) {
      throw InputError("the attention mask has {} entries, and a sequence of {} needs {}",
                       model.hidden_keys.size(), sequence, sequence * sequence);
    }
    hidden_keys_ = device.allocate(DType::u8, sequence, sequence);
    device.upload(hidden_keys_, model.hidden_keys.data());
  }
}

std::array<Lookup, 3> Stack::lookups(const StackInputs& inputs, Tensor (*table_of)(const Parameter*)) const {
  const Tensor places = table_of(positions_);
  // With no ids, positions count along each sample, and every token has type 0.
  return {Lookup{table_of(tokens_), inputs.tokens},
          Lookup{places ? places.row_range(position_offset_, places.rows - position_offset_) : places,
                 inputs.sequences.positions, spec_.sequence},
          Lookup{table_of(token_types_), inputs.token_types}};
}

Step Stack::own_step(const Step& step, const StackInputs& inputs) const {
  Sequences sequences = inputs.sequences;
  // To a single query, the rows of a cache that come after it are padding.
  const bool hides_padding =
      extends(inputs.cache) || spec_.mask == MaskType::padding || spec_.mask == MaskType::arbitrary;
  if (!hides_padding) sequences.lengths = {};
  Step own = step.over(std::move(sequences));
  if (peers_ != nullptr) own.stream = stream_rows(own, {peers_, inputs.tokens.rows});
  return own;
}

Residual Stack::embed(const Step& step, const StackInputs& inputs) const {
  const RowShare& share = step.stream.share;
  std::array<Lookup, 3> sources = lookups(inputs, values_of);
  if (share) {
    for (Lookup& source : sources) source.ids = share.entries_of(source.ids);
    if (!sources[1].ids) sources[1].ids = step.stream.places;
    if (tokens_->placement.split) {
      // One term of each row is not zero, so the sum is exact.
      sources[0] = {.table = share.rows_of_sum(step.device, look_up_own(step, *tokens_, inputs.tokens)),
                    .period = share.count()};
    } else {
      step.device.note_slow_path({"embed", "whole_vocabulary", "parallel.tensor is above model.vocab"});
    }
  }
  Tensor embedded = step.new_tensor(share ? share.count() : inputs.tokens.rows, tokens_->cols);
  step.run(Embed{std::move(sources), embedded});
  if (embedding_scale_ != 1) embedded = scaled(step, embedded, embedding_scale_);
  const Dropout dropout = embedding_dropout_.on_stream(step);
  if (dropout.active()) return {.branch = embedded, .dropout = dropout};
  return {.stream = embedded, .closing_norm = embedding_norm_ ? &*embedding_norm_ : nullptr};
}

void Stack::embed_grad(const Step& step, const StackInputs& inputs, Tensor dembedded) const {
  if (embedding_scale_ != 1) dembedded = scaled(step, dembedded, embedding_scale_);
  std::array<Lookup, 3> grads = lookups(inputs, grad_of);
  if (std::ranges::none_of(grads, [](const Lookup& grad) { return static_cast<bool>(grad.table); })) return;
  dembedded = step.stream.share.gather(step.device, dembedded);
  const Tensor piece = tokens_->placement.split ? std::exchange(grads[0].table, {}) : Tensor{};
  for (const Lookup& grad : grads) {
    if (grad.table) step.run(EmbedGrad{dembedded, grad});
  }
  if (piece) add_to_own(step, *tokens_, inputs.tokens, dembedded, piece);
}

AttentionContext Stack::self_context(const Step& step, const StackInputs& inputs) const {
  const bool single = extends(inputs.cache);
  AttentionContext context{.causal = !single && spec_.mask == MaskType::causal,
                           .hidden_keys = hidden_keys_,
                           .cache = inputs.cache};
  if (relative_bias_ != nullptr) {
    const int64_t keys = spec_.sequence;
    const Tensor buckets =
        single ? buckets_.row_range(keys - 1 - inputs.cache->lengths.front(), keys) : buckets_;
    context.bias = step.new_tensor(relative_bias_->own_cols(), buckets.rows);
    step.run(RelativeBias{values_of(relative_bias_), buckets, context.bias});
  }
  return context;
}

LayerContext Stack::context_at(std::size_t index, LayerContext shared) const {
  shared.self.angles = angles_[index];
  if (!windowed_[index]) return shared;
  if (extends(shared.self.cache)) {
    shared.self.hidden_keys = shared.self.cache->too_far;
  } else {
    shared.self.window = window_;
  }
  return shared;
}

Tensor Stack::forward(const Step& pass, const StackInputs& inputs, Saved& saved) const {
  const Step step = own_step(pass, inputs);
  saved.context = {self_context(step, inputs), inputs.cross};
  Residual residual = embed(step, inputs);
  Step layer_step = step;
  for (std::size_t index = 0; index < layers_.size(); ++index) {
    if (std::ssize(saved.layers) == step.recompute_layers) layer_step.recompute = Recompute::none;
    const Acquired layer(*units_[index]);
    residual = layers_[index].forward(layer_step, std::move(residual), context_at(index, saved.context),
                                      saved.layers.emplace_back());
    if (!step.training()) saved.layers.clear();
  }
  Tensor hidden = step.new_tensor(residual.tokens(), tokens_->cols);
  last_norm_->forward(step, residual, false, {.wide = hidden}, saved.last_norm);
  residual = {};
  return step.stream.share.gather(step.device, hidden);
}

void Stack::backward(const Step& pass, Tensor dhidden, bool is_term, const StackInputs& inputs, Saved saved,
                     const Tensor& dmemory) const {
  const Step step = own_step(pass, inputs);
  AttentionContext& self = saved.context.self;
  if (grad_of(relative_bias_)) self.dbias = step.device.zeros(DType::f32, self.bias.rows, self.bias.cols);
  saved.context.cross.dmemory = dmemory;

  const RowShare& share = step.stream.share;
  dhidden = is_term ? share.rows_of_sum(step.device, dhidden) : share.rows_of_gradient(step.device, dhidden);
  ResidualGrad grad =
      Norm::backward(step, std::exchange(dhidden, {}), {}, std::exchange(saved.last_norm, {}));
  while (!saved.layers.empty()) {
    const std::size_t index = saved.layers.size() - 1;
    const Acquired layer(*units_[index]);
    grad = layers_[index].backward(step, std::move(grad), context_at(index, saved.context),
                                   std::move(saved.layers.back()));
    saved.layers.pop_back();
    units_[index]->ready();
  }

  if (self.dbias) step.run(RelativeBiasGrad{self.dbias, buckets_, relative_bias_->grad});
  embed_grad(step, inputs, grad.branch.wide() ? grad.branch.wide() : grad.stream);
}

}  // namespace quaver
