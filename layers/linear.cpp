#include "layers/linear.h"

namespace quaver {
namespace {

std::vector<Part> with_suffix(std::vector<Part> parts, const std::string& suffix, bool zero) {
  for (Part& part : parts) {
    part.name += suffix;
    if (zero) part.deviation = 0;
  }
  return parts;
}

// What a GEMM needs of an input that it reads by rows, or by columns.
Forms row_forms(bool fp8) { return {.wide = !fp8, .rows = fp8}; }
Forms column_forms(bool fp8) { return {.wide = !fp8, .columns = fp8}; }

}  // namespace

LinearSpec plain_linear(const std::string& name, int64_t inputs, int64_t outputs, float deviation, bool bias,
                        Axis split) {
  return {
      .name = name, .inputs = inputs, .outputs = {{name, outputs, deviation}}, .bias = bias, .split = split};
}

Linear::Linear(Builder& builder, const LinearSpec& spec)
    : scales_(&builder.scales), weight_(spec.tied_weight) {
  if (weight_ == nullptr) {
    weight_ = &builder.declare({.name = spec.name + ".weight",
                                .parts = with_suffix(spec.outputs, ".weight", false),
                                .cols = spec.inputs,
                                .role = spec.role,
                                .splits_by = spec.split,
                                .multiple = spec.output_multiple,
                                .saved_whole = spec.saved_whole,
                                .stores_transpose = builder.stores_transposes});
  }
  if (spec.bias) {
    bias_ = &builder.declare({.name = spec.name + ".bias",
                              .parts = with_suffix(spec.outputs, ".bias", true),
                              .role = Role::vector,
                              .splits_by = spec.split == Axis::outputs ? Axis::outputs : Axis::none,
                              .multiple = spec.output_multiple,
                              .saved_whole = spec.saved_whole});
  }
  if (!Adapter::targets_in(*weight_, builder.lora).empty()) {
    builder.adapters.push_back(std::make_shared<Adapter>(builder, spec.name, *weight_, builder.lora));
    adapter_ = builder.adapters.back().get();
  }

  const Recipe& recipe = scales_->recipe();
  const bool wanted = recipe.enabled && builder.fp8;
  const bool aligned = weight_->own_rows() % kFp8Multiple == 0 && weight_->own_cols() % kFp8Multiple == 0;
  if (wanted && !aligned) builder.unaligned.push_back(spec.name);
  for (const GemmRole role : {kFprop, kDgrad, kWgrad})
    fp8_[role] = wanted && aligned && !recipe.keep_wide[role];

  weight_->forms = weight_->forms | row_forms(fp8_[kFprop]) | column_forms(fp8_[kDgrad]);
  if (fp8_[kFprop] || wgrad_forms().fp8()) input_scale_ = builder.scales.track(spec.name, TensorRole::input);
  if (weight_->forms.fp8() && weight_->trainable)
    weight_->scale = builder.scales.track(spec.name, TensorRole::weight);
  if (grad_forms().fp8()) grad_scale_ = builder.scales.track(spec.name, TensorRole::grad);
}

Forms Linear::wgrad_forms() const {
  return weight_->trainable ? column_forms(fp8_[kWgrad]) : Forms{.wide = adapted()};
}

Forms Linear::input_forms(const Step& step) const {
  return row_forms(fp8_[kFprop]) | (step.training() || adapted() ? wgrad_forms() : Forms{});
}

Forms Linear::grad_forms() const { return row_forms(fp8_[kDgrad]) | wgrad_forms(); }

CastPlan Linear::plan(ScaleTable::Id id, Axis axis, const Step& step) const {
  CastPlan plan = id < 0 ? CastPlan{} : scales_->plan(id, step.phase);
  if (weight_->placement.split.along(axis)) plan.peers = weight_->placement.split.peers();
  return plan;
}

Operand Linear::new_input(const Step& step, int64_t tokens, bool also_wide) const {
  return Operand::empty(step.device, step.dtype, tokens, weight_->own_cols(),
                        input_forms(step) | Forms{.wide = also_wide}, plan(input_scale_, Axis::inputs, step));
}

Operand Linear::input_from(const Step& step, const Tensor& x) const {
  Operand input =
      Operand::over(step.device, x, step.dtype, input_forms(step), plan(input_scale_, Axis::inputs, step));
  input.fill_from(step.device, x);
  return input;
}

Operand Linear::new_output_grad(const Step& step, int64_t tokens) const {
  Operand dy = Operand::empty(step.device, step.dtype, tokens, outputs(), grad_forms(),
                              plan(grad_scale_, Axis::outputs, step));
  dy.sum_columns_into(grad_of(bias_));
  return dy;
}

Operand Linear::output_grad_from(const Step& step, const Tensor& dy) const {
  Operand grad =
      Operand::over(step.device, dy, step.dtype, grad_forms(), plan(grad_scale_, Axis::outputs, step));
  grad.sum_columns_into(grad_of(bias_));
  grad.fill_from(step.device, dy);
  return grad;
}

Gemm Linear::product(const Step& step, GemmRole role, const GemmInput& a, const GemmInput& b,
                     Tensor out) const {
  // A fast sum drops what lies 14 bits below its total, as most terms of the head's long dgrad do.
  constexpr int64_t kLongestFastSum = 24576;
  const bool fast = fp8_[role] && a.layout == ScaleLayout::tensor &&
                    scales_->recipe().fast_accumulation[role] &&
                    (role != kDgrad || a.reduced() <= kLongestFastSum);
  const bool accumulate = static_cast<bool>(out);
  if (!accumulate) out = step.new_tensor(a.height(), b.height());
  return {.a = a, .b = b, .out = std::move(out), .accumulate = accumulate, .fast_accumulation = fast};
}

Gemm Linear::fprop(const Step& step, Operand& x) const {
  x.finish(step.device);
  Gemm gemm = product(step, kFprop, x.by_rows(fp8_[kFprop]), weight_->by_rows(fp8_[kFprop]));
  x.keep(step.training() ? wgrad_forms() : Forms{});
  return gemm;
}

Gemm Linear::dgrad(const Step& step, Operand& dy) const {
  dy.finish(step.device);
  Gemm gemm = product(step, kDgrad, dy.by_rows(fp8_[kDgrad]), weight_->by_columns(fp8_[kDgrad]));
  dy.keep(wgrad_forms());
  return gemm;
}

void Linear::wgrad(const Step& step, Operand& dy, Operand& x) const {
  if (!weight_->trainable) return;
  dy.finish(step.device);
  x.finish(step.device);
  weight_->add_gradient([&](const Tensor& grad) {
    step.run(product(step, kWgrad, dy.by_columns(fp8_[kWgrad]), x.by_columns(fp8_[kWgrad]), grad));
  });
}

Tensor Linear::project(const Step& step, Operand& x, const Tensor& bias) const {
  const Tensor wide = adapted() ? x.wide() : Tensor{};
  Gemm gemm = fprop(step, x);
  gemm.bias = bias;
  step.run(gemm);
  if (adapted()) adapter_->forward(step, wide, unpadded(gemm, x));
  if (weight_->placement.split.along(Axis::inputs)) weight_->placement.split.peers()->sum(unpadded(gemm, x));
  return unpadded(gemm, x);
}

Tensor Linear::forward(const Step& step, Operand& x) const { return project(step, x, bias()); }

Tensor Linear::forward_without_bias(const Step& step, Operand& x) const { return project(step, x, {}); }

Tensor Linear::backward(const Step& step, Operand dy, Operand x, const Tensor& sum) const {
  // The weight's GEMM goes first, so that dx is still in cache for the op that reads it.
  wgrad(step, dy, x);
  if (!adapted()) x = {};
  Gemm gemm = dgrad(step, dy);
  if (sum) {
    gemm.out = sum.row_range(0, gemm.out.rows);
    gemm.accumulate = true;
  }
  step.run(gemm);
  if (adapted()) adapter_->backward(step, dy.wide(), x.wide(), unpadded(gemm, dy));
  if (weight_->placement.split.along(Axis::outputs) && !sum)
    weight_->placement.split.peers()->sum(unpadded(gemm, dy));
  return unpadded(gemm, dy);
}

}  // namespace quaver
