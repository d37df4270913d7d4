#include "kernels/cuda/activation.cuh"
#include "kernels/cuda/ops.h"

namespace quaver::cuda {
namespace {

constexpr ActivationFeatures kPlain{};
constexpr ActivationFeatures kGated{.gated = true};

// One half of a gated gradient. It has no FP8 form, as those need whole runs.
template <int kHalf>
void produce_half(const Launch& launch, const ActivateGrad& op, const ActivationInput& in) {
  const int64_t width = op.dy.cols;
  const CastOut out{.wide = op.dx.wide.col_range(kHalf * width, width),
                    .column_sums = op.dx.column_sums.col_range(kHalf * width, width)};
  produce(launch, ActivationBackward<Loose, kGated, kHalf>{{{}, in, op.dy}}, out, op.dy.rows, width);
}

}  // namespace

void run(const Launch& launch, const Activate& op) {
  const auto in = ActivationInput::of(op);
  with_access({in.x[0], in.x[1], in.bias[0], in.bias[1], op.y.wide}, [&]<typename Access>(Access) {
    if (op.gated)
      return produce(launch, ActivationForward<Access, kGated>{{{}, in}}, op.y, op.x.rows, in.x[0].cols);
    produce(launch, ActivationForward<Access, kPlain>{{{}, in}}, op.y, op.x.rows, in.x[0].cols);
  });
}

void run(const Launch& launch, const ActivateGrad& op) {
  const auto in = ActivationInput::of(op);
  if (op.gated && op.dy.cols % kRun != 0) {
    produce_half<0>(launch, op, in);
    return produce_half<1>(launch, op, in);
  }
  with_access({in.x[0], in.x[1], in.bias[0], in.bias[1], op.dy, op.dx.wide}, [&]<typename Access>(Access) {
    if (op.gated)
      return produce(launch, ActivationBackward<Access, kGated>{{{}, in, op.dy}}, op.dx, op.dy.rows,
                     op.dy.cols);
    produce(launch, ActivationBackward<Access, kPlain>{{{}, in, op.dy}}, op.dx, op.dy.rows, op.dy.cols);
  });
}

}  // namespace quaver::cuda
