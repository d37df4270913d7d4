#include "params/shard_forms.h"

namespace quaver {

ShardForms::ShardForms(Device& device, const Tensor& master, int shards, int64_t rows, DType activations,
                       Forms forms, const CastPlan& plan)
    : shards_(shards), rows_(rows), activations_(activations), forms_(forms), plan_(plan) {
  const bool one_scale = forms.fp8() && plan.layout == ScaleLayout::tensor;
  const DType halves = is_16_bit(master.dtype) ? master.dtype : DType::f16;
  own_ = Operand::over(device, master, forms.wide ? activations : halves,
                       {.wide = !sends_codes(), .rows = one_scale}, plan);
  if (one_scale) plan_ = {.dtype = plan.dtype, .slot = own_.by_rows(true).scales, .record_amax = false};
}

Tensor ShardForms::new_landing(Device& device) const {
  const Tensor shard = travelling();
  return device.allocate(shard.dtype, shards_ * shard.rows, shard.cols);
}

Operand ShardForms::whole_over(Device& device, const Tensor& landing) const {
  const Tensor rows = landing.row_range(0, rows_);
  return sends_codes() ? Operand::over_codes(device, {.data = rows, .scales = plan_.slot}, forms_.columns)
                       : Operand::over(device, rows, activations_, forms_, plan_);
}

void ShardForms::derive(Device& device, const Tensor& landing, Operand& whole) const {
  sends_codes() ? whole.transpose_codes(device) : whole.fill_from(device, landing.row_range(0, rows_));
}

}  // namespace quaver
