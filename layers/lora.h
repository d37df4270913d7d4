#pragma once

#include <span>

#include "layers/builder.h"
#include "layers/linear_form.h"

namespace quaver {

// What follows a projection's name in those of its pair: "layers.0.attention.q.lora_a".
constexpr const char* kLoraA = ".lora_a";
constexpr const char* kLoraB = ".lora_b";

inline bool is_lora(std::string_view name) { return name.ends_with(kLoraA) || name.ends_with(kLoraB); }

// Adds scale * B A to `weight`, in FP32. They are [out, in], [rank, in] and [out, rank].
void add_low_rank(std::span<float> weight, std::span<const float> a, std::span<const float> b, int64_t rank,
                  float scale);

// The LoRA pairs of a frozen weight: for each part that is a target, y += scale * (dropout(x) A^T) B^T.
// The As lie one below the other, so that one GEMM reads x for all of them.
// Of a split weight's pair, the matrix on the split side is split too, and the other is whole.
class Adapter : public LinearForm {
 public:
  // The parts of `weight` that `spec` names.
  static std::vector<Part> targets_in(const Parameter& weight, const LoraSpec& spec);

  Adapter(Builder& builder, const std::string& name, Parameter& weight, const LoraSpec& spec);

  // Call the first once the parameters are allocated, and the second whenever their forms have been
  // rewritten.
  virtual void allocate(Device& /*device*/, const Precision& /*precision*/) {}
  virtual void refresh(Device& /*device*/) {}

  // Folds the pairs into the weight's master, which then serves alone, for evaluation only. The base weight
  // waits in host memory, so that `unfuse` brings back its very bits.
  void fuse(Device& device);
  void unfuse(Device& device);

 protected:
  bool fused() const { return !base_.empty(); }
  void require_unfused(const Step& step) const;

  Parameter* weight_;
  std::vector<Part> targets_;
  int64_t rank_;
  float scale_;
  Parameter* a_;
  Parameter* b_;

 private:
  void recast(Device& device);

  std::vector<std::byte> base_;
};

// The form that adds the pairs' products to y and dx, in the activations' type. It serves wherever
// MergedAdapter cannot, and `cause` says why that is.
class SeparateAdapter final : public Adapter {
 public:
  SeparateAdapter(Builder& builder, const std::string& name, Parameter& weight, const LoraSpec& spec,
                  std::string_view cause);

  Tensor forward(const Step& step, const LinearGemms& gemms, Operand& x, const Tensor& bias) const override;
  Tensor backward(const Step& step, const LinearGemms& gemms, Operand dy, Operand x,
                  const InputGradTarget& dx) const override;
  std::string_view obstacle(GemmRole /*role*/) const override { return obstacle_; }
  Forms extra_forms() const override { return {.wide = true}; }

 private:
  // Adds to `y`, the weight's product.
  void add_pairs(const Step& step, const Tensor& x, const Tensor& y) const;
  // Adds to the pairs' gradients and to `dx`.
  void add_pair_grads(const Step& step, const Tensor& dy, const Tensor& x, const Tensor& dx) const;
  // A target's share of y or dy.
  Tensor columns_of(const Tensor& outputs, const Part& target) const;
  Tensor dropped(const Step& step, const Tensor& x, const Tensor& stream = {}) const;
  Tensor scaled(const Step& step, const Tensor& x) const;
  // [N, targets * rank]
  Tensor reduced(const Step& step, const Tensor& x) const;

  DropoutSite dropout_;
  std::string obstacle_;
};

}  // namespace quaver
