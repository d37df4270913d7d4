#pragma once

#include "fp8/operand.h"

namespace quaver {

// The way from a shard of a master to the forms of the whole weight. One form travels, and each rank derives
// the others from it:
//   - the wide form, if ops read one;
//   - else the FP8 rows, if one scale covers them;
//   - else 16 bits an element, since a block's scale covers rows of several shards.
class ShardForms {
 public:
  ShardForms() = default;
  // The whole has `rows` rows, in `shards` shards like `master`. `plan` shares its amax among them.
  ShardForms(Device& device, const Tensor& master, int shards, int64_t rows, DType activations, Forms forms,
             const CastPlan& plan);

  // What the update writes. It finds and records the amax of a scale that covers the whole.
  Operand& own() { return own_; }
  const Operand& own() const { return own_; }
  Tensor travelling() const { return own_.by_rows(sends_codes()).data; }

  // Room for what all shards send.
  Tensor new_landing(Device& device) const;
  // Whether ops read from the landing itself.
  bool keeps_landing() const { return forms_.wide || sends_codes(); }
  Operand whole_over(Device& device, const Tensor& landing) const;
  // Call it once the shards have landed.
  void derive(Device& device, const Tensor& landing, Operand& whole) const;

 private:
  bool sends_codes() const { return !forms_.wide && plan_.layout == ScaleLayout::tensor; }

  int shards_ = 1;
  int64_t rows_ = 0;
  DType activations_ = DType::f32;
  Forms forms_;
  CastPlan plan_;  // of the whole
  Operand own_;
};

}  // namespace quaver
