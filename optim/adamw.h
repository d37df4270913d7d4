#pragma once

#include "optim/update_rule.h"

namespace quaver {

// AdamW in one op for all of its parameters. Its bias corrections come from the betas in StepRules.
class AdamWRule final : public UpdateRule {
 public:
  // With `narrow_moments`, a scaled parameter's are E4M3 and FP16. Each group has its own rate and weight
  // decay, so those of `rules` are not read. `seed` is for stochastic rounding.
  AdamWRule(const AdamRules& rules, bool narrow_moments, uint64_t seed)
      : rules_(rules), narrow_moments_(narrow_moments), seed_(seed) {}

  Needs needs() const override { return {.gradient_amax = narrow_moments_}; }  // it bounds the moments
  void allocate(Device& device, std::span<Trained> parameters) override;
  void apply(Device& device, std::span<const Trained> parameters, const Tensor& step_state) const override;

 private:
  AdamRules rules_;
  bool narrow_moments_;
  uint64_t seed_;
};

}  // namespace quaver
