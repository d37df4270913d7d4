#pragma once

#include <functional>

#include "fp8/operand_rows.h"
#include "layers/builder.h"
#include "layers/linear_form.h"

namespace quaver {

struct LinearSpec {
  std::string name;  // "layers.0.attention.qkv"
  int64_t inputs = 0;
  std::vector<Part> outputs;  // each gives a weight and a bias their names: "layers.0.attention.q"
  bool bias = false;
  bool saved_whole = false;
  int64_t output_multiple = 1;  // pads the outputs with zero weights
  Parameter* tied_weight = nullptr;
  Axis split = Axis::none;  // where tensor parallelism may cut it; see SplitForm
  Role role = Role::matrix;
};

// A linear layer with one output part, called by its own name.
LinearSpec plain_linear(const std::string& name, int64_t inputs, int64_t outputs, float deviation, bool bias,
                        Axis split = Axis::none);

// Makes the op that reads a linear layer's result, and leaves that argument out. The layer calls it as late
// as it can, so that the op's own tensors take the room of those that are done with.
template <typename NextOp>
using Then = std::function<NextOp()>;

// y = x W^T + b, in the form and with the FP8 GEMMs that the builder chose. It describes the operands that it
// wants, so that the op before it can write them directly. Handed the op after it, it fuses that if it can.
class Linear {
 public:
  Linear(Builder& builder, const LinearSpec& spec);

  // `also_wide` keeps a wide form for a second reader until `forward`.
  Operand new_input(const Step& step, int64_t tokens, bool also_wide = false) const;
  Operand input_from(const Step& step, const Tensor& x) const;
  // Its producer also sums the bias gradient.
  Operand new_output_grad(const Step& step, int64_t tokens) const;
  Operand output_grad_from(const Step& step, const Tensor& dy) const;
  // The same, for a producer that writes this rank's `tokens` rows of the stream. If those are all, the input
  // has the forms that the step needs, and else only `forms`.
  OperandRows new_input_rows(const Step& step, int64_t tokens, bool also_wide, Forms forms) const;
  OperandRows new_output_grad_rows(const Step& step, int64_t tokens) const;
  Forms forward_forms() const { return gemms_.fprop_forms(); }
  Forms backward_forms() const { return gemms_.wgrad_forms(); }

  // All leave in `x` only what `backward` needs. A bias in the GEMM's epilogue costs a fifth of its
  // speed, so a caller whose next op can add `bias()` uses the second.
  Tensor forward(const Step& step, Operand& x) const;
  Tensor forward_without_bias(const Step& step, Operand& x) const;
  // Both return what the next op read. The activation adds the bias.
  Tensor forward(const Step& step, Operand& x, const Then<Activate>& next) const;
  Tensor forward(const Step& step, Operand& x, const Then<CrossEntropy>& next) const;
  // `turning` makes the op that turns y in place.
  Tensor forward_and_turn(const Step& step, Operand& x,
                          const std::function<Rotate(const Tensor&)>& turning) const;

  // Adds to the gradients and returns dx. The weight's gradient is then ready, unless this pass has `more`
  // calls.
  Tensor backward(const Step& step, Operand dy, Operand x, const InputGradTarget& dx = {},
                  bool more = false) const;
  void backward(const Step& step, Operand dy, Operand x, const Then<ActivateGrad>& next) const;

  // The same layer over another weight of its width, which has the same forms.
  Linear over(Parameter& weight) const;
  const Parameter& weight() const { return *weight_; }
  CastPlan measured_weight_plan() const { return gemms_.measured_weight_plan(); }

  Tensor bias() const { return values_of(bias_); }
  bool rounds_grad_to_fp8() const { return !gemms_.grad_forms().wide; }
  // Of its own piece.
  int64_t outputs() const { return weight_->own_rows(); }
  int64_t first_input() const { return weight_->piece_of(weight_->parts.front()).first_col; }

 private:
  // Whether the op after one of its GEMMs can join it.
  bool fuses(GemmRole role) const { return form_->obstacle(role).empty(); }
  // Runs an op that could not, and reports a slow path if there is a fused kernel for that type.
  template <typename NextOp>
  void run_apart(const Step& step, GemmRole role, const NextOp& op) const;
  void weight_gradient_ready() const;

  Parameter* weight_;
  Parameter* bias_;
  std::shared_ptr<const LinearForm> form_;
  LinearGemms gemms_;
};

}  // namespace quaver
