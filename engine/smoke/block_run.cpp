#include "engine/smoke/block_run.h"

#include <cmath>

#include "core/random.h"
#include "layers/models/positions.h"
#include "layers/transformer_layer.h"

namespace quaver::smoke {
namespace {

constexpr int kSteps = 3;
constexpr int64_t kStackDepth = 12;

LayerSpec layer_spec(const Subject& subject) {
  const auto [hidden, heads, sequence] = subject.size;
  const bool post_norm = subject.block == Block::post_norm_layer;
  const bool rotary = subject.block == Block::rotary_layer;
  const bool parallel = subject.block == Block::parallel_layer;
  return {.hidden = hidden,
          .heads = heads,
          .kv_heads = heads,
          .head_dim = hidden / heads,
          .ffn = 4 * hidden,
          .norm = rotary ? NormKind::rms : NormKind::layer,
          .norm_offset = rotary,
          .qk_norm = rotary || parallel,
          .qk_norm_whole = parallel,
          .gated = rotary,
          .residual_post_norm = post_norm,
          .output_norm = post_norm,
          .branch_norm = parallel,
          .parallel_branches = parallel,
          .fuse_qkv_params = subject.block == Block::fused_qkv_layer,
          .dropout = 0.1F,
          .attention_dropout = 0.1F,
          .drop_path = subject.block == Block::drop_path_layer ? 1.0F : 0.0F,
          // A narrow block gets activations of the same size as one of width 768.
          .init_std = 0.023F * std::sqrt(768 / static_cast<float>(hidden))};
}

struct Pass {
  Tensor y;
  Tensor dx;
  Tensor dmemory;
};

class Runner {
 public:
  Runner(Device& device, const Subject& subject, const Recipe& recipe, const ScaleHooks& hooks)
      : device_(device),
        subject_(subject),
        parameters_(subject.frozen ? std::vector<std::string>{"*"} : std::vector<std::string>{}),
        scales_(recipe, hooks) {
    Builder builder{parameters_, scales_};
    declare(builder, layer_spec(subject));
    scales_.allocate(device);
    parameters_.allocate(device,
                         {subject.dtype, subject.block == Block::amp_layer ? DType::f32 : subject.dtype},
                         scales_, true);
    parameters_.initialize(device, 1);
    x_ = random(subject.size.hidden, 1, 2);
    // Far enough from 1 that a scale which failed to follow would lose them.
    dy_ = random(subject.size.hidden * (norm_linear_ ? 3 : 1), 0.01F, 3);
    if (layer_) add_masks();
  }

  std::vector<Result> run() {
    Pass pass;
    // Without FP8 nothing carries over from step to step.
    for (int index = scales_.delayed() ? 0 : kSteps - 1; index < kSteps; ++index) {
      if (pass.y) update_scales(index);
      parameters_.clear_gradients(device_);
      parameters_.refresh(device_, false);
      pass = forward_backward(
          {.device = device_,
           .dtype = subject_.dtype,
           .sequences = sequences_,
           .batch = device_.place(MicroBatchState{.dropout_key = static_cast<uint64_t>(index)})});
    }
    const bool residual = settle_.has_value() && !scales_.delayed();
    std::vector<Result> results = {{"output", read(pass.y), read(residual ? x_ : Tensor{})},
                                   {"input gradient", read(pass.dx), read(residual ? dy_ : Tensor{})}};
    if (pass.dmemory) results.push_back({"memory gradient", read(pass.dmemory)});
    for (const Parameter& parameter : parameters_.all()) {
      if (parameter.grad) results.push_back({parameter.name + " gradient", read(parameter.grad)});
    }
    return results;
  }

 private:
  void declare(Builder& builder, const LayerSpec& spec) {
    const float scaled = output_std(spec, spec.ffn, kStackDepth);
    if (subject_.block == Block::linear) {
      linear_.emplace(builder, plain_linear("linear", spec.hidden, spec.hidden, scaled, true));
      return;
    }
    if (subject_.block == Block::layer_norm_linear) {
      norm_linear_.emplace(builder, norm_spec("norm", spec),
                           plain_linear("linear", spec.hidden, 3 * spec.hidden, spec.init_std, true), false);
      return;
    }
    if (subject_.block == Block::layer_norm_mlp) {
      mlp_.emplace(builder, "mlp", spec, scaled);
    } else {
      layer_.emplace(builder, "layer", spec,
                     subject_.block == Block::decoder_layer ? LayerType::decoder : LayerType::encoder,
                     kStackDepth);
    }
    settle_.emplace(builder, NormSpec{.width = spec.hidden});
  }

  void add_masks() {
    const int64_t sequence = subject_.size.sequence;
    AttentionContext& self = context_.self;
    if (subject_.block == Block::post_norm_layer) {
      const std::vector<int32_t> lengths = {static_cast<int32_t>(sequence * 3 / 4 + 1),
                                            static_cast<int32_t>(sequence)};
      sequences_.lengths = device_.allocate(DType::i32, subject_.samples, 1);
      device_.upload(sequences_.lengths, lengths.data());
    } else if (subject_.block == Block::amp_layer) {
      // Each row is one random pattern, shifted by its index.
      std::vector<uint8_t> pattern(2 * sequence);
      for (std::size_t i = 0; i < pattern.size(); ++i) pattern[i] = random_u64(4, 0, i) % 2;
      self.hidden_keys = device_.allocate(DType::u8, sequence, sequence);
      std::vector<uint8_t> hidden;
      for (int64_t row = 0; row < sequence; ++row)
        hidden.insert(hidden.end(), &pattern[row], &pattern[row + sequence]);
      device_.upload(self.hidden_keys, hidden.data());
    } else {
      self.causal = true;
    }
    if (subject_.block == Block::rotary_layer) self.window = sequence / 3;
    if (const LayerSpec layer = layer_spec(subject_); layer.qk_norm) {
      self.angles = device_.allocate(DType::f32, sequence, layer.head_dim);
      device_.upload(self.angles, rotary_angles({.layer = layer}, {}, sequence).data());
    }
    if (subject_.block == Block::decoder_layer)
      context_.cross = {.memory = x_, .memory_sequences = sequences_};
  }

  // The first update is repeated until the window is full, as the rule `min` does nothing before that.
  void update_scales(int steps_done) {
    const Tensor state = device_.place(StepState{.updates = steps_done});
    const std::vector<ScaleSlot> observed = device_.fetch<ScaleSlot>(scales_.slots());
    for (int64_t update = 0; update < (steps_done == 1 ? scales_.history().cols : 1); ++update) {
      device_.upload(scales_.slots(), observed.data());
      scales_.update(device_, state);
    }
  }

  Pass forward_backward(const Step& step) {
    if (linear_) {
      Operand x = linear_->input_from(step, x_);
      const Tensor y = linear_->forward(step, x);
      return {y, linear_->backward(step, linear_->output_grad_from(step, dy_), std::move(x))};
    }
    if (norm_linear_) {
      LayerNormLinear::Saved saved;
      norm_linear_->normalize(step, {.stream = x_}, saved);
      const Tensor y = norm_linear_->linear().forward(step, saved.x);
      return {y,
              norm_linear_
                  ->backward(step, norm_linear_->linear().output_grad_from(step, dy_), {}, std::move(saved))
                  .stream};
    }
    Pass pass{.y = step.new_tensor(x_.rows, x_.cols)};
    if (context_.cross.memory)
      context_.cross.dmemory = pass.dmemory = device_.zeros(step.dtype, x_.rows, x_.cols);
    TransformerLayer::Saved saved;
    Norm::Saved settled;
    const Residual in{.stream = x_};
    settle_->forward(step,
                     mlp_ ? mlp_->forward(step, in, saved.mlp) : layer_->forward(step, in, context_, saved),
                     false, {.wide = pass.y}, settled);
    ResidualGrad grad = Norm::backward(step, dy_, {}, settled);
    pass.dx = mlp_ ? mlp_->backward(step, std::move(grad), std::move(saved.mlp)).stream
                   : layer_->backward(step, std::move(grad), context_, std::move(saved)).stream;
    return pass;
  }

  Tensor random(int64_t width, float deviation, uint64_t key) {
    Tensor tensor = device_.allocate(subject_.dtype, subject_.samples * subject_.size.sequence, width);
    device_.run(Initialize{tensor, 0, deviation, key});
    return tensor;
  }

  std::vector<float> read(const Tensor& tensor) {
    return tensor ? device_.read_floats(tensor) : std::vector<float>{};
  }

  Device& device_;
  Subject subject_;
  ParameterStore parameters_;
  ScaleTable scales_;
  std::optional<Linear> linear_;
  std::optional<LayerNormLinear> norm_linear_;
  std::optional<LayerNormMLP> mlp_;
  std::optional<TransformerLayer> layer_;
  std::optional<Norm> settle_;  // turns a Residual into a tensor
  Sequences sequences_{subject_.samples, subject_.size.sequence};
  LayerContext context_;
  Tensor x_;
  Tensor dy_;
};

}  // namespace

std::vector<Result> run_block(Device& device, const Subject& subject, const Recipe& recipe,
                              const ScaleHooks& hooks) {
  return Runner(device, subject, recipe, hooks).run();
}

}  // namespace quaver::smoke
