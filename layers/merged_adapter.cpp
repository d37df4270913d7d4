#include "layers/merged_adapter.h"

namespace quaver {
namespace {

// The thin matrices take little time to measure, and B grows from zero faster than a delayed scale follows.
CastPlan measured_e4m3(const Peers* peers = nullptr) { return {.measured = true, .peers = peers}; }

void cast_anew(Device& device, Operand& operand, const Tensor& values) {
  operand.forget_amax(device);
  operand.fill_from(device, values);
}

}  // namespace

MergedAdapter::MergedAdapter(Builder& builder, const std::string& name, Parameter& weight,
                             const LoraSpec& spec)
    : Adapter(builder, name, weight, spec) {
  a_->partial_gradient = b_->partial_gradient = false;
}

void MergedAdapter::allocate(Device& device, const Precision& precision) {
  // W + scale * B A is summed in FP32, or beside a 16-bit master in FP16: BF16 would lose what is below 0.3%
  // of a weight.
  const DType factors = is_16_bit(precision.parameters) ? DType::f16 : precision.activations;
  const int64_t ranks = round_up(a_->own_rows(), kFp8Multiple);
  wide_a_ = device.zeros(factors, ranks, weight_->own_cols());
  wide_b_ = device.zeros(factors, weight_->own_rows(), ranks);
  narrow_a_ =
      Operand::over(device, wide_a_, factors, {.rows = true}, measured_e4m3(a_->placement.split.peers()));
  narrow_b_ =
      Operand::over(device, wide_b_, factors, {.columns = true}, measured_e4m3(b_->placement.split.peers()));
  times_scale_.scale_inv = device.allocate(DType::f32, 1, 1);
  device.upload(times_scale_.scale_inv, &scale_);
}

Tensor MergedAdapter::block_of(const Tensor& matrix, std::size_t target) const {
  return weight_->slice(matrix, targets_[target]).col_range(a_->parts[target].first, rank_);
}

void MergedAdapter::refresh(Device& device) {
  device.run(Recast{.x = values_of(a_), .y = wide_a_.row_range(0, a_->own_rows())});
  for (std::size_t i = 0; i < targets_.size(); ++i)
    device.run(
        Recast{.x = {b_->slice(values_of(b_), b_->parts[i]), times_scale_}, .y = block_of(wide_b_, i)});
  cast_anew(device, narrow_a_, wide_a_);
  cast_anew(device, narrow_b_, wide_b_);
  if (!fused()) merge(device);
}

void MergedAdapter::merge(Device& device) const {
  const Tensor& master = weight_->master;
  const Tensor sum =
      device.allocate(is_16_bit(master.dtype) ? DType::f16 : DType::f32, master.rows, master.cols);
  device.run(Cast{master, {.wide = sum}});
  if (const auto [first, count] = weight_->kept_rows(); count > 0) {
    device.run(Gemm{.a = {wide_b_.row_range(first, count)},
                    .b = {.data = wide_a_, .transposed = true},
                    .out = sum.row_range(0, count),
                    .accumulate = true});
  }
  cast_anew(device, weight_->written(), sum);
}

GemmInput MergedAdapter::thin_product(const Step& step, const GemmInput& rows, const GemmInput& factor,
                                      const Parameter& matrix) {
  // A cast would hide an overflow of FP16.
  const DType dtype = step.dtype == DType::bf16 ? DType::bf16 : DType::f32;
  const Tensor product = step.device.allocate(dtype, rows.height(), factor.height());
  step.run(Gemm{.a = rows, .b = factor, .out = product});
  if (const Peers* peers = matrix.placement.split.peers()) peers->sum(product);
  Operand narrow = Operand::over(step.device, product, dtype, {.columns = true}, measured_e4m3());
  narrow.fill_from(step.device, product);
  return narrow.by_columns(true);
}

Gemm MergedAdapter::fprop(const Step& step, const LinearGemms& gemms, Operand& x, const Tensor& bias) const {
  require_unfused(step);
  if (step.training()) {
    x.finish(step.device);
    x.carry(thin_product(step, x.by_rows(true), narrow_a_.by_rows(true), *a_));
  }
  return gemms.fprop(step, x, bias);
}

void MergedAdapter::wgrad(const Step& step, const LinearGemms& /*gemms*/, Operand& dy, Operand& x) const {
  dy.finish(step.device);
  x.finish(step.device);
  // An input that was recomputed only for this has been through no fprop, and so still has its rows.
  const GemmInput u =
      x.carried().data ? x.carried() : thin_product(step, x.by_rows(true), narrow_a_.by_rows(true), *a_);
  const Tensor db = step.device.allocate(DType::f32, wide_b_.rows, wide_b_.cols);
  step.run(Gemm{.a = dy.by_columns(true), .b = u, .out = db});
  for (std::size_t i = 0; i < targets_.size(); ++i) {
    step.run(Recast{.x = {block_of(db, i), times_scale_},
                    .y = b_->slice(b_->grad, b_->parts[i]),
                    .kind = Recasting::add});
  }
  GemmInput v = thin_product(step, dy.by_rows(true), narrow_b_.by_columns(true), *b_);
  v.data = v.data.row_range(0, a_->own_rows());
  step.run(Gemm{.a = v, .b = x.by_columns(true), .out = a_->grad, .accumulate = true});
}

}  // namespace quaver
