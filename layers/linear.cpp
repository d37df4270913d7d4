#include "layers/linear.h"

#include <utility>

namespace quaver {
namespace {

std::vector<Part> with_suffix(std::vector<Part> parts, const std::string& suffix, bool zero) {
  for (Part& part : parts) {
    part.name += suffix;
    if (zero) part.deviation = 0;
  }
  return parts;
}

ParameterSpec weight_spec(const LinearSpec& spec) {
  return {.name = spec.name + ".weight",
          .parts = with_suffix(spec.outputs, ".weight", false),
          .cols = spec.inputs,
          .role = spec.role,
          .splits_by = spec.split,
          .multiple = spec.output_multiple,
          .saved_whole = spec.saved_whole};
}

ParameterSpec bias_spec(const LinearSpec& spec) {
  return {.name = spec.name + ".bias",
          .parts = with_suffix(spec.outputs, ".bias", true),
          .role = Role::vector,
          .splits_by = spec.split == Axis::outputs ? Axis::outputs : Axis::none,
          .partial_gradient = spec.split == Axis::inputs,  // the next norm adds it, to its own rows
          .multiple = spec.output_multiple,
          .saved_whole = spec.saved_whole};
}

}  // namespace

LinearSpec plain_linear(const std::string& name, int64_t inputs, int64_t outputs, float deviation, bool bias,
                        Axis split) {
  return {
      .name = name, .inputs = inputs, .outputs = {{name, outputs, deviation}}, .bias = bias, .split = split};
}

Linear::Linear(Builder& builder, const LinearSpec& spec)
    : weight_(spec.tied_weight != nullptr ? spec.tied_weight : &builder.declare(weight_spec(spec))),
      bias_(spec.bias ? &builder.declare(bias_spec(spec)) : nullptr),
      form_(builder.form_for(spec.name, *weight_)),
      gemms_(builder.gemms_for(spec.name, *weight_, *form_)) {}

Linear Linear::over(Parameter& weight) const {
  Linear other = *this;
  other.weight_ = &weight;
  other.gemms_ = gemms_.over(weight);
  return other;
}

Operand Linear::new_input(const Step& step, int64_t tokens, bool also_wide) const {
  return Operand::empty(step.device, step.dtype, tokens, weight_->own_cols(),
                        gemms_.input_forms(step) | Forms{.wide = also_wide}, gemms_.input_plan(step));
}

Operand Linear::input_from(const Step& step, const Tensor& x) const {
  Operand input =
      Operand::over(step.device, x, step.dtype, gemms_.input_forms(step), gemms_.input_plan(step));
  input.fill_from(step.device, x);
  return input;
}

Operand Linear::new_output_grad(const Step& step, int64_t tokens) const {
  Operand dy =
      Operand::empty(step.device, step.dtype, tokens, outputs(), gemms_.grad_forms(), gemms_.grad_plan(step));
  dy.sum_columns_into(grad_of(bias_));
  return dy;
}

Operand Linear::output_grad_from(const Step& step, const Tensor& dy) const {
  Operand grad = Operand::over(step.device, dy, step.dtype, gemms_.grad_forms(), gemms_.grad_plan(step));
  grad.sum_columns_into(grad_of(bias_));
  grad.fill_from(step.device, dy);
  return grad;
}

OperandRows Linear::new_input_rows(const Step& step, int64_t tokens, bool also_wide, Forms forms) const {
  if (!step.stream.share) return OperandRows(new_input(step, tokens, also_wide));
  return {step.device, step.dtype, step.stream.share,      weight_->own_cols(),
          forms,       also_wide,  gemms_.input_plan(step)};
}

OperandRows Linear::new_output_grad_rows(const Step& step, int64_t tokens) const {
  if (!step.stream.share) return OperandRows(new_output_grad(step, tokens));
  OperandRows dy(step.device, step.dtype, step.stream.share, outputs(), gemms_.grad_forms(), false,
                 gemms_.grad_plan(step));
  dy.sum_columns_into(grad_of(bias_));
  return dy;
}

template <typename NextOp>
void Linear::run_apart(const Step& step, GemmRole role, const NextOp& op) const {
  if (gemms_.in_fp8(role)) {
    step.device.note_slow_path(
        {op.label(), std::string(name_of(Kernel::gemm_then_rest)), std::string(form_->obstacle(role))});
  }
  step.run(op);
}

Tensor Linear::forward(const Step& step, Operand& x) const { return form_->forward(step, gemms_, x, bias()); }

Tensor Linear::forward_without_bias(const Step& step, Operand& x) const {
  return form_->forward(step, gemms_, x, {});
}

Tensor Linear::forward(const Step& step, Operand& x, const Then<Activate>& next) const {
  const bool fused = fuses(kFprop);
  const Gemm gemm = fused ? form_->fprop(step, gemms_, x, {}) : Gemm{};
  Tensor y = fused ? LinearGemms::unpadded(gemm, x) : forward_without_bias(step, x);
  Activate activate = next();
  activate.x = y;
  activate.bias = bias();
  fused ? step.run(GemmActivate{gemm, activate}) : run_apart(step, kFprop, activate);
  return y;
}

Tensor Linear::forward(const Step& step, Operand& x, const Then<CrossEntropy>& next) const {
  const bool fused = fuses(kFprop);
  const Gemm gemm = fused ? form_->fprop(step, gemms_, x, bias()) : Gemm{};
  Tensor y = fused ? LinearGemms::unpadded(gemm, x) : forward(step, x);
  CrossEntropy loss = next();
  loss.logits = y;
  fused ? step.run(GemmCrossEntropy{gemm, loss}) : run_apart(step, kFprop, loss);
  return y;
}

Tensor Linear::forward_and_turn(const Step& step, Operand& x,
                                const std::function<Rotate(const Tensor&)>& turning) const {
  const bool fused = fuses(kFprop);
  const Gemm gemm = fused ? form_->fprop(step, gemms_, x, bias()) : Gemm{};
  Tensor y = fused ? LinearGemms::unpadded(gemm, x) : forward(step, x);
  fused ? step.run(GemmRotate{gemm, turning(y)}) : step.run(turning(y));
  return y;
}

Tensor Linear::backward(const Step& step, Operand dy, Operand x, const InputGradTarget& dx, bool more) const {
  Tensor result = form_->backward(step, gemms_, std::move(dy), std::move(x), dx);
  if (!more) weight_gradient_ready();
  return result;
}

void Linear::backward(const Step& step, Operand dy, Operand x, const Then<ActivateGrad>& next) const {
  if (fuses(kDgrad)) {
    form_->wgrad(step, gemms_, dy, x);
    x = {};
    ActivateGrad activate = next();
    const Gemm gemm = gemms_.dgrad(step, dy);
    activate.dy = LinearGemms::unpadded(gemm, dy);
    step.run(GemmActivateGrad{gemm, activate});
    dy = {};
  } else {
    ActivateGrad activate = next();
    activate.dy = form_->backward(step, gemms_, std::move(dy), std::move(x), {});
    run_apart(step, kDgrad, activate);
  }
  weight_gradient_ready();
}

// A tied weight has other writers.
void Linear::weight_gradient_ready() const {
  if (weight_->gemm_only()) weight_->gradient_ready();
}

}  // namespace quaver
