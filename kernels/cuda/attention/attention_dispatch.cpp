#include "kernels/cuda/attention/attention_dispatch.h"

#include <algorithm>

#include "kernels/choice/choice.h"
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

bool is_own(Kernel kernel) {
  return kernel == Kernel::sm90_attention || kernel == Kernel::sm90_bounded_attention;
}

// The op's steps after attention's own, for the first `columns` of what it casts.
void finish_columns(const Launch& launch, const AttentionGradCast& op, int64_t columns) {
  const Cast cast = columns_of(op.cast, 0, columns);
  if (op.norm.x) {
    const int64_t normed = op.norm.x.cols;
    run_and_cast(launch, NormRotateGrad{op.norm, op.rotate}, columns_of(cast, 0, normed).y);
    if (columns > normed) run(launch, columns_of(cast, normed, columns - normed));
  } else if (op.rotate.x) {
    RotateCast both{op.rotate, cast};
    both.rotate.x = op.rotate.x.col_range(0, std::min(op.rotate.x.cols, columns));
    run(launch, both);
  } else if (columns > 0) {
    run(launch, cast);
  }
}

}  // namespace

template <typename Pass>
void AttentionDispatch::run_on_any_card(const Launch& launch, Kernel kernel, const Pass& op) {
  if (kernel == Kernel::cudnn_attention) {
    if (cudnn_.run(launch, op)) return;
    kernel = attention_without_cudnn(op.in);
  }
  kernel == Kernel::portable_attention ? run_portable_attention(launch, op) : run_plain_attention(launch, op);
}

void AttentionDispatch::run(const Launch& launch, const Attention& op) {
  const Kernel kernel = choose(op, launch.target).kernel;
  if (is_own(kernel)) return fast::run(launch, kernel, op);
  run_on_any_card(launch, kernel, op);
  if (op.out.slot) cuda::run(launch, op.cast());
}

void AttentionDispatch::run(const Launch& launch, const AttentionGrad& op) {
  const Kernel kernel = choose(op, launch.target).kernel;
  if (!is_own(kernel)) return run_on_any_card(launch, kernel, op);
  deals_by_query_head(op.in) ? fast::run_by_query_head(launch, kernel, op) : fast::run(launch, kernel, op);
}

void AttentionDispatch::run(const Launch& launch, const AttentionGradCast& op) {
  const Kernel kernel = choose(op, launch.target).kernel;
  if (!is_own(kernel) || deals_by_query_head(op.grad.in)) {
    run(launch, op.grad);
    if (!op.norm.x || op.norm.x.cols % kFp8Multiple == 0) return finish_columns(launch, op, op.cast.x.cols);
    cuda::run(launch, NormRotateGrad{op.norm, op.rotate});
    return cuda::run(launch, op.cast);
  }
  // dq is a sum over the kernel's blocks, so it can only be cast afterwards. A normed dk goes with it.
  const int64_t width = op.grad.dk.cols;
  const int64_t others = op.cast.x.cols - 2 * width;
  const bool normed = static_cast<bool>(op.norm.x);
  fast::run(launch, kernel, op.grad,
            {columns_of(op.cast, others, 2 * width).y, normed ? Rotate{} : op.rotate, normed});
  finish_columns(launch, op, normed ? others + width : others);
}

}  // namespace quaver::cuda
