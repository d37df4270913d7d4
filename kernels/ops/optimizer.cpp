#include "kernels/ops/optimizer.h"

#include "kernels/ops/checker.h"

namespace quaver {
namespace {

DType gradient_type(const Tensor& grad) { return grad.dtype == DType::bf16 ? DType::bf16 : DType::f32; }

}  // namespace

Cost SumSquares::check() const {
  Checker check("sum_squares");
  check.list("x", x, gradient_type(x), round_up(x.size(), 8));
  if (moment_scales) check.holds<MomentScales>("moment_scales", moment_scales);
  check.holds<StepState>("state", state);
  return check.cost(0, kPartialSums * int64_t{sizeof(double)});
}
std::string SumSquares::label() const { return "sum_squares"; }

Cost FinishStep::check() const {
  Checker check("finish_step");
  check.holds<StepState>("state", state);
  check.holds<MicroBatchState>("batch", batch);
  if (slots) check.list("slots", slots, DType::u8, slots.rows * int64_t{sizeof(ScaleSlot)});
  return check.cost();
}
std::string FinishStep::label() const { return "finish_step"; }

Cost AdamW::check() const {
  Checker stored("adamw");  // read and written
  Checker written("adamw");
  written.holds<StepState>("state", state);
  for (const WeightUpdate& update : updates) {
    const int64_t rows = update.weight.rows;
    const int64_t cols = update.weight.cols;
    const bool narrow = static_cast<bool>(update.moment_scales);
    stored.wide("weight", update.weight, rows, cols);
    stored.tensor("grad", update.grad, gradient_type(update.grad), rows, cols);
    stored.tensor("first_moment", update.first_moment, narrow ? DType::e4m3 : DType::f32, rows, cols);
    stored.tensor("second_moment", update.second_moment, narrow ? DType::f16 : DType::f32, rows, cols);
    if (narrow) {
      stored.holds<MomentScales>("moment_scales", update.moment_scales);
      Checker("adamw").fp8("first_moment", update.first_moment, rows, cols);
    }
    written.cast_out("compute", update.compute, rows, cols);
    written.require(!update.compute.column_sums, "a weight cannot have column sums");
  }
  return stored.cost() + stored.cost() + written.cost();
}
std::string AdamW::label() const { return "adamw"; }

}  // namespace quaver
