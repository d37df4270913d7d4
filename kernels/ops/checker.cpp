#include "kernels/ops/checker.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"

namespace quaver {
namespace {

bool aligned(const Tensor& tensor, int64_t bytes) {
  return reinterpret_cast<uintptr_t>(tensor.data) % bytes == 0;
}

}  // namespace

DropoutMask Dropout::mask() const {
  if (!active()) return {};
  const auto threshold = [](float chance) { return static_cast<uint32_t>(std::lround(chance * 65536.0)); };
  const float kept = (1 - rate) * (1 - path_rate);
  return {.batch = batch.as<MicroBatchState>(),
          .site = site,
          .rows_per_sample = static_cast<uint32_t>(rows_per_sample),
          .threshold = threshold(rate),
          .path_threshold = threshold(path_rate),
          .survivor_scale = kept > 0 ? 1 / kept : 0,
          .first_row = static_cast<uint32_t>(first_row),
          .first_run = static_cast<uint32_t>(first_col / DropoutMask::kRun),
          .samples = samples.as<int32_t>(),
          .positions = positions.as<int32_t>()};
}

void Checker::require(bool holds, std::string_view rule) const {
  if (!holds) throw Error("{}: {}", op_, rule);
}

void Checker::tensor(std::string_view name, const Tensor& tensor, DType dtype, int64_t rows, int64_t cols) {
  if (!tensor || tensor.dtype != dtype || tensor.rows != rows || tensor.cols != cols) {
    throw Error("{}: {} is {}, expected {} [{}, {}]", op_, name, tensor.describe(), name_of(dtype), rows,
                cols);
  }
  bytes_ += tensor.bytes();
}

void Checker::wide(std::string_view name, const Tensor& tensor, int64_t rows, int64_t cols) {
  this->tensor(name, tensor, is_wide(tensor.dtype) ? tensor.dtype : DType::bf16, rows, cols);
}

void Checker::optional(std::string_view name, const Tensor& tensor, DType dtype, int64_t rows, int64_t cols) {
  if (tensor) this->tensor(name, tensor, dtype, rows, cols);
}

void Checker::list(std::string_view name, const Tensor& tensor, DType dtype, int64_t count) {
  if (!tensor || tensor.dtype != dtype || tensor.size() != count || !tensor.contiguous()) {
    throw Error("{}: {} is {}, expected {} dense {} values", op_, name, tensor.describe(), count,
                name_of(dtype));
  }
  bytes_ += tensor.bytes();
}

void Checker::holds(std::string_view name, const Tensor& tensor, int64_t size, int64_t alignment) const {
  if (tensor.bytes() != size || !aligned(tensor, alignment)) {
    throw Error("{}: {} is {}, expected {} bytes aligned to {}", op_, name, tensor.describe(), size,
                alignment);
  }
}

void Checker::fp8(std::string_view name, const Tensor& tensor, int64_t rows, int64_t cols) {
  this->tensor(name, tensor, is_fp8(tensor.dtype) ? tensor.dtype : DType::e4m3, rows, cols);
  if (cols % kFp8Multiple != 0 || tensor.stride % kFp8Multiple != 0 || !aligned(tensor, kFp8Multiple)) {
    throw Error("{}: {} is {} with stride {}, but FP8 rows must be whole, aligned runs of 16 bytes", op_,
                name, tensor.describe(), tensor.stride);
  }
}

void Checker::cast_out(std::string_view name, const CastOut& out, int64_t rows, int64_t cols) {
  if (out.wide) wide(name, out.wide, rows, cols);
  if (out.rows) fp8(name, out.rows, rows, cols);
  if (out.columns) fp8(name, out.columns, cols, round_up(rows, kFp8Multiple));
  require(!out.rows || !out.columns || out.rows.dtype == out.columns.dtype, "the FP8 forms differ in type");
  if (out.has_fp8() || out.slot) holds<ScaleSlot>("the scale slot", out.slot);
  if (out.column_sums) {
    tensor("column_sums", out.column_sums, DType::f32, 1, cols);
    scratch_ += ceil_div(rows, kSumTileRows) * cols * size_of(DType::f32);
  }
}

void Checker::dropout(const Dropout& dropout, int64_t rows) const {
  if (!dropout.active()) return;
  require(dropout.rate <= 1 && dropout.path_rate <= 1, "a dropout rate is above 1");
  if (dropout.samples) {
    Checker lists(op_);
    lists.list("dropout's samples", dropout.samples, DType::i32, rows);
    lists.list("dropout's positions", dropout.positions, DType::i32, rows);
  } else {
    require(dropout.rows_per_sample > 0 && rows % dropout.rows_per_sample == 0,
            "dropout needs whole samples");
  }
  require(dropout.first_col % DropoutMask::kRun == 0, "dropout's first column must start a run");
  holds<MicroBatchState>("the dropout's batch state", dropout.batch);
}

Cost Checker::cost(double flops, int64_t scratch) const {
  return {flops, bytes_, std::max(scratch_, scratch)};
}

}  // namespace quaver
