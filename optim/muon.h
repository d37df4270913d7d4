#pragma once

#include "optim/update_rule.h"

namespace quaver {

struct MuonSettings {
  MomentumRules momentum;
  bool narrow_momentum = false;             // a scaled parameter's is BF16
  bool narrow_iteration = false;            // FP16 for the matrices whose sides are multiples of 8
  uint64_t seed = 0;                        // for stochastic rounding
  int64_t most_stacked = int64_t{1} << 27;  // elements in one stack of scratch, unless one matrix has more
};

// Muon: a matrix moves along its Nesterov momentum, made nearly orthogonal and multiplied by
// sqrt(max(1, outputs / inputs)). Each part of a parameter is a matrix of its own, and those of one shape go
// through the ops together. The pieces and shards of a matrix get what the whole would.
class MuonRule final : public UpdateRule {
 public:
  explicit MuonRule(const MuonSettings& settings) : settings_(settings) {}

  Needs needs() const override { return {}; }
  void allocate(Device& device, std::span<Trained> parameters) override;
  void apply(Device& device, std::span<const Trained> parameters, const Tensor& step_state) const override;

 private:
  MuonSettings settings_;
};

}  // namespace quaver
