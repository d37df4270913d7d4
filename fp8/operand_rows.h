#pragma once

#include <utility>

#include "fp8/operand.h"
#include "fp8/row_share.h"

namespace quaver {

// An operand whose producer writes only this rank's rows, into the buffer in which all rows then meet.
// They travel in FP8, and are transposed on arrival, if that gives every form. Otherwise they travel wide,
// and are cast on arrival.
class OperandRows {
 public:
  OperandRows() = default;
  // For a rank that has all rows.
  explicit OperandRows(Operand whole) : own_(std::move(whole)) {}
  // `also_wide` asks for a wide form of its own rows.
  OperandRows(Device& device, DType dtype, const RowShare& share, int64_t cols, Forms forms, bool also_wide,
              const CastPlan& plan);

  // See Operand.
  CastOut target() const { return own_.target(); }
  const Tensor& wide() const { return own_.wide(); }
  void sum_columns_into(Tensor sums) { own_.sum_columns_into(std::move(sums)); }
  // Gives the producer `wide` to write instead of a wide form that stays on this rank, if there is one.
  void offer_wide(const Tensor& wide);

  // Call it once, when the producer has written `target()`.
  Operand gather(Device& device);

 private:
  bool travels_wide() const { return room_ && !is_fp8(room_.dtype); }

  Operand own_;
  RowShare share_;
  Tensor room_;  // for all rows, as they travel
  Forms forms_;
  CastPlan plan_;
};

}  // namespace quaver
