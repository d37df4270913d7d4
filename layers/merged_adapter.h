#pragma once

#include "layers/lora.h"

namespace quaver {

// The LoRA form for FP8 with one scale a tensor. The weight's forms hold W + scale * B A, cast once a step
// from the wide master, so fprop and dgrad are those of a trained weight and fuse as they do. With u = x A^T
// and v = scale * dy B, the gradients are dA = v^T x and dB = scale * dy^T u. Those four thin GEMMs read the
// FP8 forms of x and dy that wgrad would have, each once for all targets.
// Of a split weight, u or v is summed over the peers before its cast, so that it rounds as on one rank. Each
// then has the whole gradient of the matrix that is not split.
class MergedAdapter final : public Adapter {
 public:
  MergedAdapter(Builder& builder, const std::string& name, Parameter& weight, const LoraSpec& spec);

  void allocate(Device& device, const Precision& precision) override;
  void refresh(Device& device) override;

  Gemm fprop(const Step& step, const LinearGemms& gemms, Operand& x, const Tensor& bias) const override;
  void wgrad(const Step& step, const LinearGemms& gemms, Operand& dy, Operand& x) const override;
  Forms extra_forms() const override { return {.columns = true}; }

 private:
  void merge(Device& device) const;
  // The block of a matrix [outputs, R] that belongs to a target.
  Tensor block_of(const Tensor& matrix, std::size_t target) const;
  // The FP8 transpose [R, N] of rows * factor^T, where `factor` is a form of `matrix`.
  static GemmInput thin_product(const Step& step, const GemmInput& rows, const GemmInput& factor,
                                const Parameter& matrix);

  // R is the sum of the targets' ranks, rounded up to 16. All but the pairs' own values is zero.
  Tensor wide_a_;  // [R, inputs]
  Tensor wide_b_;  // [outputs, R]: scale * B, each target's in its own rows and columns
  Operand narrow_a_;
  Operand narrow_b_;
  MetaFields times_scale_;
};

}  // namespace quaver
