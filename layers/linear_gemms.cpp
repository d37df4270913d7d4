#include "layers/linear_gemms.h"

#include <algorithm>
#include <utility>

namespace quaver {
namespace {

// What a GEMM needs of an input that it reads by rows, or by columns.
Forms row_forms(bool fp8) { return {.wide = !fp8, .rows = fp8}; }
Forms column_forms(bool fp8) { return {.wide = !fp8, .columns = fp8}; }

}  // namespace

LinearGemms::LinearGemms(const std::string& name, Parameter& weight, ScaleTable& scales, const GemmPlan& plan,
                         Forms extra)
    : weight_(&weight),
      scales_(&scales),
      fp8_(plan.fp8),
      fast_accumulation_(plan.fast_accumulation),
      extra_(extra) {
  weight.forms = weight.forms | row_forms(fp8_[kFprop]) | column_forms(fp8_[kDgrad]);
  if (fp8_[kFprop] || wgrad_forms().fp8()) input_scale_ = scales.track(name, TensorRole::input);
  if (weight.forms.fp8() && weight.trainable) weight.scale = scales.track(name, TensorRole::weight);
  if (grad_forms().fp8()) grad_scale_ = scales.track(name, TensorRole::grad);
}

// Fewer outputs of a head are still mostly improbable ones, whose terms a fast sum would drop.
LinearGemms LinearGemms::over(const Parameter& weight) const {
  LinearGemms other = *this;
  other.weight_ = &weight;
  other.fast_accumulation_[kDgrad] = false;
  return other;
}

Forms LinearGemms::wgrad_forms() const {
  return (weight_->trainable ? column_forms(fp8_[kWgrad]) : Forms{}) | extra_;
}

Forms LinearGemms::fprop_forms() const { return row_forms(fp8_[kFprop]) | Forms{.wide = extra_.wide}; }

Forms LinearGemms::input_forms(const Step& step) const {
  return step.training() ? fprop_forms() | wgrad_forms() : fprop_forms();
}

Forms LinearGemms::grad_forms() const { return row_forms(fp8_[kDgrad]) | wgrad_forms(); }

CastPlan LinearGemms::plan(ScaleTable::Id id, Axis axis, const Step& step) const {
  CastPlan plan = id < 0 ? CastPlan{} : scales_->plan(id, step.phase);
  if (const Split& split = weight_->placement.split; split.along(axis)) plan.peers = split.peers();
  return plan;
}

Gemm LinearGemms::product(GemmRole role, const GemmInput& a, const GemmInput& b, Tensor out,
                          bool accumulate) const {
  // A fast sum drops what lies 14 bits below its total, as most terms of the head's long dgrad do.
  constexpr int64_t kLongestFastSum = 24576;
  // Those of a rank's piece of the vocabulary are as small.
  const int64_t terms =
      weight_->role == Role::matrix ? a.reduced() : std::max(a.reduced(), weight_->outputs());
  const bool fast = fp8_[role] && a.layout == ScaleLayout::tensor && fast_accumulation_[role] &&
                    (role != kDgrad || terms <= kLongestFastSum);
  return {.a = a, .b = b, .out = std::move(out), .accumulate = accumulate, .fast_accumulation = fast};
}

Gemm LinearGemms::fprop(const Step& step, Operand& x, const Tensor& bias) const {
  x.finish(step.device);
  const GemmInput a = x.by_rows(fp8_[kFprop]);
  const GemmInput b = weight_->by_rows(fp8_[kFprop]);
  Gemm gemm = product(kFprop, a, b, step.new_tensor(a.height(), b.height()), false);
  gemm.bias = bias;
  x.keep(step.training() ? wgrad_forms() : Forms{});
  return gemm;
}

Gemm LinearGemms::dgrad(const Step& step, Operand& dy, const InputGradTarget& dx) const {
  dy.finish(step.device);
  const GemmInput a = dy.by_rows(fp8_[kDgrad]);
  const GemmInput b = weight_->by_columns(fp8_[kDgrad]);
  Tensor out = dx.into ? dx.into.row_range(0, a.height()) : step.new_tensor(a.height(), b.height());
  dy.keep(wgrad_forms());
  return product(kDgrad, a, b, std::move(out), dx.add);
}

void LinearGemms::wgrad(const Step& step, Operand& dy, Operand& x) const {
  if (!weight_->trainable) return;
  dy.finish(step.device);
  x.finish(step.device);
  weight_->write_gradient([&](const GradientTerm& term) {
    step.run(product(kWgrad, dy.by_columns(fp8_[kWgrad]), x.by_columns(fp8_[kWgrad]), term.sum, !term.blank));
  });
}

}  // namespace quaver
