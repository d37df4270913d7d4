#include "fp8/operand_rows.h"

#include <fmt/format.h>

namespace quaver {

OperandRows::OperandRows(Device& device, DType dtype, const RowShare& share, int64_t cols, Forms forms,
                         bool also_wide, const CastPlan& plan)
    : share_(share), forms_(forms), plan_(plan) {
  // A transposed form's blocks run along the tokens, so its codes differ from those of the rows.
  const bool blockwise = plan.layout != ScaleLayout::tensor;
  if (forms.fp8() && !forms.wide && !blockwise) {
    plan_.peers = share.peers();
    room_ = device.allocate(plan.dtype, share.padded(), cols);
    own_ = Operand::empty(device, dtype, share.count(), cols, {.wide = also_wide, .rows = true}, plan_);
    own_.share_rows(share.run_in(room_));
    return;
  }
  if (forms.fp8()) {
    device.note_slow_path({fmt::format("gather {}x{}", share.all(), cols), "wide_gather",
                           blockwise ? "fp8.recipe is blockwise" : "its result is also read in 16 bits"});
  }
  room_ = device.allocate(dtype, share.padded(), cols);
  own_.share_wide(share.run_in(room_));
}

void OperandRows::offer_wide(const Tensor& wide) {
  if (own_.wide() && !travels_wide()) own_.share_wide(wide);
}

Operand OperandRows::gather(Device& device) {
  Operand own = std::exchange(own_, {});
  if (!room_) return own;
  if (!travels_wide()) own.finish(device);
  share_.peers()->gather(room_);
  const Tensor rows = std::exchange(room_, {}).row_range(0, share_.all());
  if (is_fp8(rows.dtype)) {
    Operand whole =
        Operand::over_codes(device, {.data = rows, .scales = own.by_rows(true).scales}, forms_.columns);
    whole.transpose_codes(device);
    whole.keep(forms_);
    return whole;
  }
  Operand whole = Operand::over(device, rows, rows.dtype, forms_, plan_);
  whole.fill_from(device, rows);
  return whole;
}

}  // namespace quaver
