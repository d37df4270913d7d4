#include "kernels/ops/casts.h"

#include <fmt/format.h>

#include "kernels/math/scaling.h"
#include "kernels/ops/checker.h"

namespace quaver {

Cost Zero::check() const {
  Checker check("zero");
  check.list("out", out, out.dtype, out.size());
  return check.cost();
}
std::string Zero::label() const { return "zero"; }

Cost Initialize::check() const {
  Checker check("initialize");
  check.wide("out", out, out.rows, out.cols);
  return check.cost();
}
std::string Initialize::label() const { return "initialize"; }

Cost Cast::check() const {
  Checker check("cast");
  check.wide("x", x, x.rows, x.cols);
  check.cast_out("y", y, x.rows, x.cols);
  return check.cost();
}
std::string Cast::label() const { return fmt::format("cast {}x{}", x.rows, x.cols); }

Cost Blend::check() const {
  Checker check("blend");
  check.wide("x", x, x.rows, x.cols);
  check.wide("into", into, x.rows, x.cols);
  return check.cost() + Cost{.bytes = into.bytes()};
}
std::string Blend::label() const { return "blend"; }

Cost MeasureScale::check() const {
  Checker check("measure_scale");
  if (x) check.wide("x", x, x.rows, x.cols);
  check.require(is_fp8(dtype), "the type must be FP8");
  check.holds<ScaleSlot>("slot", slot);
  if (watcher) check.holds<ScaleSlot>("watcher", watcher);
  return check.cost();
}
std::string MeasureScale::label() const { return fmt::format("measure_scale {}x{}", x.rows, x.cols); }

std::pair<int64_t, int64_t> block_scales_shape(ScaleLayout layout, int64_t rows, int64_t reduced) {
  const int64_t blocks = ceil_div(reduced, kScaleBlock);
  if (layout == ScaleLayout::strips) return {blocks, rows};
  return {ceil_div(rows, kScaleBlock), round_up(blocks, 4)};
}

Cost BlockCast::check_after(const CastOut& out) const {
  if (!x) return {};
  Checker("block_cast")
      .require(x.data == out.wide.data && !out.slot, "it must cast all that the op before it writes");
  return check();
}
Cost BlockCast::check() const {
  Checker check("block_cast");
  check.wide("x", x, x.rows, x.cols);
  check.require(layout != ScaleLayout::tensor, "the layout must be strips or tiles");
  check.require(x.cols % kFp8Multiple == 0, "the width must be a multiple of 16");
  check.require(!rows || !columns || rows.dtype == columns.dtype, "the FP8 forms differ in type");
  const auto form = [&](const Tensor& codes, const Tensor& scales, int64_t height, int64_t reduced) {
    if (!codes) return;
    check.fp8("an FP8 form", codes, height, reduced);
    const auto [scale_rows, scale_cols] = block_scales_shape(layout, height, reduced);
    check.tensor("its scales", scales, DType::f32, scale_rows, scale_cols);
  };
  form(rows, row_scales, round_up(x.rows, kFp8Multiple), x.cols);
  form(columns, column_scales, x.cols, round_up(x.rows, kFp8Multiple));
  if (watcher) check.holds<ScaleSlot>("watcher", watcher);
  return check.cost();
}
std::string BlockCast::label() const { return fmt::format("block_cast {}x{}", x.rows, x.cols); }

Cost UpdateScales::check() const {
  Checker check("update_scales");
  check.list("slots", slots, DType::u8, slots.rows * int64_t{sizeof(ScaleSlot)});
  check.list("largest", largest, DType::f32, slots.rows);
  check.optional("history", history, DType::f32, slots.rows, history.cols);
  check.holds<StepState>("state", state);
  check.require(interval > 0, "the interval must be positive");
  return check.cost();
}
std::string UpdateScales::label() const { return "update_scales"; }

}  // namespace quaver
