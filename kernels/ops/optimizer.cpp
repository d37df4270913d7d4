#include "kernels/ops/optimizer.h"

#include "kernels/ops/checker.h"

namespace quaver {

Cost SumSquares::check() const {
  Checker check("sum_squares");
  check.list("x", x, DType::f32, round_up(x.size(), 4));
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
  Checker check("adamw");
  check.wide("weight", weight, weight.rows, weight.cols);
  check.tensor("grad", grad, DType::f32, weight.rows, weight.cols);
  check.tensor("first_moment", first_moment, DType::f32, weight.rows, weight.cols);
  check.tensor("second_moment", second_moment, DType::f32, weight.rows, weight.cols);
  const Cost written_back = check.cost();
  check.cast_out("compute", compute, weight.rows, weight.cols);
  check.require(!compute.column_sums, "a weight cannot have column sums");
  check.holds<StepState>("state", state);
  return check.cost() + written_back;
}
std::string AdamW::label() const { return weight.rows == 1 ? "adamw vectors" : "adamw matrices"; }

}  // namespace quaver
