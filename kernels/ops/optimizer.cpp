#include "kernels/ops/optimizer.h"

#include "kernels/ops/checker.h"

namespace quaver {
namespace {

DType gradient_type(const Tensor& grad) { return grad.dtype == DType::bf16 ? grad.dtype : DType::f32; }

}  // namespace

Cost SumSquares::check() const {
  Checker check("sum_squares");
  const Tensor& payload = x.payload;
  check.list("x", payload, gradient_type(payload), round_up(payload.size(), 8));
  x.meta.check(check);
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
    const auto& [weight, grad, first, second, compute, rules, key, first_row] = update;
    const bool narrow = static_cast<bool>(first.meta.scale);
    stored.wide("weight", weight, rows, cols);
    stored.tensor("grad", grad.payload, gradient_type(grad.payload), rows, cols);
    stored.tensor("first_moment", first.payload, narrow ? DType::e4m3 : DType::f32, rows, cols);
    stored.tensor("second_moment", second.payload, narrow ? DType::f16 : DType::f32, rows, cols);
    for (const Scaled* tensor : {&grad, &first, &second}) {
      tensor->meta.check(written);
      if (is_fp8(tensor->payload.dtype)) Checker("adamw").fp8("an E4M3 payload", tensor->payload, rows, cols);
    }
    const bool complete = grad.meta.amax && first.meta.scale_inv && first.meta.amax && second.meta.scale &&
                          second.meta.scale_inv && second.meta.amax;
    stored.require(!narrow || complete, "scaled moments need whole metas, and the gradient's amax");
    written.cast_out("compute", compute, rows, cols);
    written.require(!compute.column_sums, "a weight cannot have column sums");
  }
  return stored.cost() + stored.cost() + written.cost();
}
std::string AdamW::label() const { return "adamw"; }

}  // namespace quaver
