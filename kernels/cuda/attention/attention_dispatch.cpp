#include "kernels/cuda/attention/attention_dispatch.h"

#include <algorithm>

#include "kernels/cuda/ops.h"
#include "kernels/cuda/sm90/fast_attention.h"

namespace quaver::cuda {
namespace {

Cast columns_of(const Cast& cast, int64_t first, int64_t count) {
  Cast part{cast.x.col_range(first, count), cast.y};
  part.y.rows = cast.y.rows.col_range(first, count);
  part.y.columns = cast.y.columns.row_range(first, count);
  part.y.column_sums = cast.y.column_sums.col_range(first, count);
  return part;
}

}  // namespace

void AttentionDispatch::run(const Launch& launch, const Attention& op) {
  if (fast::takes(op)) return fast::run(launch, op);
  if (!cudnn_.try_run(launch, op)) run_plain_attention(launch, op);
  if (op.out.has_fp8()) cuda::run(launch, op.cast());
}

void AttentionDispatch::run(const Launch& launch, const AttentionGrad& op) {
  if (fast::takes(op)) return fast::run(launch, op);
  if (!cudnn_.try_run(launch, op)) run_plain_attention(launch, op);
}

void AttentionDispatch::run(const Launch& launch, const AttentionGradCast& op) {
  const auto finish = [&](const Cast& cast) {
    if (!op.rotate.x) return cuda::run(launch, cast);
    RotateCast both{op.rotate, cast};
    both.rotate.x = op.rotate.x.col_range(0, std::min(op.rotate.x.cols, cast.x.cols));
    cuda::run(launch, both);
  };
  if (!fast::takes(op.grad)) {
    run(launch, op.grad);
    return finish(op.cast);
  }
  // dq is a sum over the kernel's blocks, so it can only be cast afterwards.
  const int64_t others = op.cast.x.cols - 2 * op.grad.dk.cols;
  fast::run(launch, op.grad, columns_of(op.cast, others, 2 * op.grad.dk.cols).y, op.rotate);
  if (others > 0) finish(columns_of(op.cast, 0, others));
}

}  // namespace quaver::cuda
