#pragma once

#include "layers/lora.h"

namespace quaver {

struct LinearSpec {
  std::string name;  // "layers.0.attention.qkv"
  int64_t inputs = 0;
  std::vector<Part> outputs;  // each gives a weight and a bias their names: "layers.0.attention.q"
  bool bias = false;
  bool saved_whole = false;
  int64_t output_multiple = 1;  // pads the outputs with zero weights
  Parameter* tied_weight = nullptr;
  Axis split = Axis::none;  // if the builder has peers
  Role role = Role::matrix;
};

// A linear layer with one output part, called by its own name.
LinearSpec plain_linear(const std::string& name, int64_t inputs, int64_t outputs, float deviation, bool bias,
                        Axis split = Axis::none);

// y = x W^T + b, with any of its three GEMMs in FP8. It describes the operands that it wants, so that
// the op before it can write them directly.
//
// If it is split by outputs, y and dy are pieces, and dx is summed over the peers. If it is split by inputs,
// x and dx are pieces, and y is summed; the caller then adds the bias, which is whole.
class Linear {
 public:
  Linear(Builder& builder, const LinearSpec& spec);

  // `also_wide` keeps a wide form for a second reader until `fprop`.
  Operand new_input(const Step& step, int64_t tokens, bool also_wide = false) const;
  Operand input_from(const Step& step, const Tensor& x) const;
  // Its producer also sums the bias gradient.
  Operand new_output_grad(const Step& step, int64_t tokens) const;
  Operand output_grad_from(const Step& step, const Tensor& dy) const;

  // Both leave in `x` only what `backward` needs. A bias in the GEMM's epilogue costs a fifth of its
  // speed, so a caller whose next op can add `bias()` uses the second.
  Tensor forward(const Step& step, Operand& x) const;
  Tensor forward_without_bias(const Step& step, Operand& x) const;
  // Adds to the weight's gradient and returns dx. That is added to `sum` if present, whose rows are
  // rounded up to 16, and which is left for the caller to sum over the peers.
  Tensor backward(const Step& step, Operand dy, Operand x, const Tensor& sum = {}) const;

  // The same in pieces, for callers that fuse a GEMM with the next op. `fprop` has no bias. With block
  // scales, `out` has padding rows: `unpadded` drops them. They leave out the sums over peers, and the LoRA
  // pairs, so an `adapted` layer must run whole.
  Gemm fprop(const Step& step, Operand& x) const;
  Gemm dgrad(const Step& step, Operand& dy) const;
  void wgrad(const Step& step, Operand& dy, Operand& x) const;
  static Tensor unpadded(const Gemm& gemm, const Operand& input) {
    return gemm.out.row_range(0, input.rows());
  }

  bool adapted() const { return adapter_ != nullptr; }
  Tensor bias() const { return values_of(bias_); }
  bool rounds_grad_to_fp8() const { return !grad_forms().wide; }
  int64_t outputs() const { return weight_->own_rows(); }
  int64_t first_input() const { return weight_->piece_of(weight_->parts.front()).first_col; }

 private:
  Tensor project(const Step& step, Operand& x, const Tensor& bias) const;
  Forms wgrad_forms() const;
  Forms input_forms(const Step& step) const;
  Forms grad_forms() const;
  // For an operand that is a piece if the weight is split along `axis`.
  CastPlan plan(ScaleTable::Id id, Axis axis, const Step& step) const;
  Gemm product(const Step& step, GemmRole role, const GemmInput& a, const GemmInput& b,
               Tensor out = {}) const;

  const ScaleTable* scales_;
  Parameter* weight_;
  Parameter* bias_ = nullptr;
  const Adapter* adapter_ = nullptr;
  PerGemm fp8_{};
  ScaleTable::Id input_scale_ = -1;
  ScaleTable::Id grad_scale_ = -1;
};

}  // namespace quaver
