#include "fp8/operand.h"

#include <utility>

namespace quaver {
namespace {

GemmInput new_fp8_form(Device& device, const CastPlan& plan, int64_t rows, int64_t reduced) {
  GemmInput form{
      .data = device.allocate(plan.dtype, rows, reduced), .scales = plan.slot, .layout = plan.layout};
  if (plan.layout != ScaleLayout::tensor) {
    const auto [scale_rows, scale_cols] = block_scales_shape(plan.layout, rows, reduced);
    form.scales = device.allocate(DType::f32, scale_rows, scale_cols);
  }
  return form;
}

}  // namespace

Operand::Operand(Device& device, Tensor wide, int64_t rows, int64_t cols, Forms forms, CastPlan plan)
    : rows_(rows), forms_(forms), plan_(std::move(plan)), wide_(std::move(wide)) {
  if (!forms.fp8()) plan_ = {};
  const bool blockwise = plan_.layout != ScaleLayout::tensor;
  if (forms.fp8() && !blockwise && !plan_.slot) plan_.slot = device.zeros(DType::u8, 1, sizeof(ScaleSlot));
  const int64_t padded = round_up(rows, kFp8Multiple);
  if (forms.rows) fp8_rows_ = new_fp8_form(device, plan_, blockwise ? padded : rows, cols);
  if (forms.columns) fp8_columns_ = new_fp8_form(device, plan_, cols, padded);
}

Operand Operand::empty(Device& device, DType dtype, int64_t rows, int64_t cols, Forms forms,
                       const CastPlan& plan) {
  const bool wide = forms.wide || (forms.fp8() && plan.measured);
  return {device, wide ? device.allocate(dtype, rows, cols) : Tensor{}, rows, cols, forms, plan};
}

Operand Operand::over(Device& device, const Tensor& values, DType dtype, Forms forms, const CastPlan& plan) {
  Tensor wide;
  if (forms.wide) wide = values.dtype == dtype ? values : device.allocate(dtype, values.rows, values.cols);
  return {device, std::move(wide), values.rows, values.cols, forms, plan};
}

Operand Operand::over_codes(Device& device, const GemmInput& rows, bool columns) {
  const CastPlan plan{.dtype = rows.data.dtype, .slot = rows.scales};
  Operand operand(device, {}, rows.data.rows, rows.data.cols, {.columns = columns}, plan);
  operand.fp8_rows_ = rows;
  operand.finished_ = true;
  return operand;
}

void Operand::transpose_codes(Device& device) const {
  if (fp8_columns_.data) device.run(Transpose{fp8_rows_.data, fp8_columns_.data});
}

CastOut Operand::fp8_target() const {
  return {.rows = fp8_rows_.data,
          .columns = fp8_columns_.data,
          .slot = plan_.slot,
          .record_amax = plan_.record_amax};
}

CastOut Operand::target() const {
  CastOut out = plan_.measured ? CastOut{} : fp8_target();
  // The producer finds the amax on its way, which saves the measuring a pass.
  if (plan_.measured && plan_.layout == ScaleLayout::tensor && !finished_) out.slot = plan_.slot;
  out.wide = wide_;
  out.column_sums = column_sums_;
  return out;
}

BlockCast Operand::block_cast(const Tensor& values) const {
  return {values,        fp8_rows_.data, fp8_rows_.scales, fp8_columns_.data, fp8_columns_.scales,
          plan_.watcher, plan_.layout};
}

BlockCast Operand::hand_over_block_cast() {
  cast_handed_over_ = plan_.layout != ScaleLayout::tensor && !forms_.wide;
  return cast_handed_over_ ? block_cast(wide_) : BlockCast{};
}

void Operand::finish(Device& device) {
  if (std::exchange(finished_, true)) return;
  if (plan_.measured && !cast_handed_over_) measure_and_cast(device, wide_, true);
  keep(forms_);
}

void Operand::finish_from(Device& device, const Tensor& values) {
  if (plan_.measured) measure_and_cast(device, values, false);
}

void Operand::fill_from(Device& device, const Tensor& values, bool measure) {
  measure = forms_.fp8() && (measure || plan_.measured);
  CastOut first_pass = measure ? CastOut{.wide = wide_, .column_sums = column_sums_} : target();
  if (first_pass.wide.data == values.data) first_pass.wide = {};
  if (first_pass) device.run(Cast{values, first_pass});
  if (measure) measure_and_cast(device, values, false);
  finished_ = true;
}

void Operand::measure_and_cast(Device& device, const Tensor& values, bool has_amax) const {
  if (plan_.layout != ScaleLayout::tensor) return device.run(block_cast(values));
  const auto measure = [&](const Tensor& x) {
    device.run(MeasureScale{x, plan_.slot, plan_.watcher, plan_.dtype, plan_.rule, plan_.margin});
  };
  measure(has_amax ? Tensor{} : values);
  if (plan_.peers != nullptr) plan_.peers->share_amax(plan_.slot);
  if (plan_.share_amax) plan_.share_amax(plan_.slot);
  if (plan_.peers != nullptr || plan_.share_amax) measure({});
  device.run(Cast{values, fp8_target()});
}

void Operand::keep(Forms forms) {
  if (!forms.wide) wide_ = {};
  if (!forms.rows) fp8_rows_ = {};
  if (!forms.columns) fp8_columns_ = {};
}

}  // namespace quaver
