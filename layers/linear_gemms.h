#pragma once

#include <string>

#include "fp8/gemm_plan.h"
#include "layers/step.h"
#include "params/parameter.h"

namespace quaver {

// Where a linear layer's dx goes. With no `into`, to a new tensor. With one, a layer that is split by its
// outputs leaves only this rank's term there, of all rows.
struct InputGradTarget {
  Tensor into;  // its rows are rounded up to 16, as block scales need
  bool add = false;
};

// The three GEMMs of one weight, each in FP8 or wide, and the operands that they read.
class LinearGemms {
 public:
  // Adds its needs to the weight's, and tracks its scales under `name`. `extra` are the forms of x and dy
  // that a second reader needs.
  LinearGemms(const std::string& name, Parameter& weight, ScaleTable& scales, const GemmPlan& plan,
              Forms extra);

  LinearGemms over(const Parameter& weight) const;
  CastPlan measured_weight_plan() const { return scales_->frozen_weight_plan(); }

  bool in_fp8(GemmRole role) const { return fp8_[role]; }
  // Of x: what the forward pass reads, what the backward pass reads, and what a step needs.
  Forms fprop_forms() const;
  Forms wgrad_forms() const;
  Forms input_forms(const Step& step) const;
  Forms grad_forms() const;
  CastPlan input_plan(const Step& step) const { return plan(input_scale_, Axis::inputs, step); }
  CastPlan grad_plan(const Step& step) const { return plan(grad_scale_, Axis::outputs, step); }

  // These two leave in their operand only what is read later, and the GEMM for the caller to run. With block
  // scales its `out` has padding rows, which `unpadded` drops.
  Gemm fprop(const Step& step, Operand& x, const Tensor& bias = {}) const;
  Gemm dgrad(const Step& step, Operand& dy, const InputGradTarget& dx = {}) const;
  static Tensor unpadded(const Gemm& gemm, const Operand& input) {
    return gemm.out.row_range(0, input.rows());
  }
  // Adds to the weight's gradient, if it has one. It goes before `dgrad`, so that dx is still in cache for
  // the op that reads it.
  void wgrad(const Step& step, Operand& dy, Operand& x) const;

 private:
  // For an operand that is a piece if the weight is split along `axis`.
  CastPlan plan(ScaleTable::Id id, Axis axis, const Step& step) const;
  Gemm product(GemmRole role, const GemmInput& a, const GemmInput& b, Tensor out, bool accumulate) const;

  const Parameter* weight_;
  const ScaleTable* scales_;
  PerGemm fp8_;
  PerGemm fast_accumulation_;
  Forms extra_;
  ScaleTable::Id input_scale_ = -1;
  ScaleTable::Id grad_scale_ = -1;
};

}  // namespace quaver
