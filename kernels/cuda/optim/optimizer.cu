#include "kernels/cuda/common/reduce.cuh"
#include "kernels/cuda/ops.h"

namespace quaver::cuda {
namespace {

constexpr int kThreads = 256;

template <typename Access>
__global__ void partial_squares_kernel(View x, int64_t runs, double* partials, MetaPointers meta) {
  double sum = 0;
  float amax = 0;
#pragma unroll 4
  for (int64_t run = global_thread(); run < runs; run += int64_t{gridDim.x} * kThreads) {
    Values values;
    Access::unpack(Access::load(x, run, 0), values);
#pragma unroll
    for (const float value : values) {
      sum += double{value} * value;
      amax = max_or_nan(amax, fabsf(value));
    }
  }
  if (meta.amax != nullptr) raise_amax(meta.amax, amax * or_one(meta.scale_inv));
  sum = block_sum(sum);
  if (threadIdx.x == 0) partials[blockIdx.x] = sum;
}

__global__ void total_squares_kernel(const double* partials, MetaPointers meta, StepState* state) {
  const double sum = block_sum(partials[threadIdx.x]);
  if (threadIdx.x != 0) return;
  const float scale_inv = or_one(meta.scale_inv);
  state->grad_squares += sum * scale_inv * scale_inv;
  if (meta.amax != nullptr && !is_finite(*meta.amax)) state->grad_squares += INFINITY;
}

__global__ void finish_step_kernel(StepState* state, const MicroBatchState* batch, const ScaleSlot* slots,
                                   int count, StepRules rules) {
  bool finite = true;
  for (int i = threadIdx.x; i < count; i += blockDim.x) finite = finite && is_finite(slots[i].amax);
  finite = __syncthreads_and(finite) != 0;
  if (threadIdx.x == 0) finish_step(*state, rules, batch->target_weight, finite);
}

}  // namespace

void run(const Launch& launch, const SumSquares& op) {
  auto* partials = launch.scratch.as<double>();
  const Tensor runs = op.x.payload.reshaped(op.x.payload.size() / kRun, kRun);
  const MetaPointers meta = op.x.meta.pointers();
  auto kernel = partial_squares_kernel<Loose>;
  if (runs.dtype == DType::bf16 && View(runs).packed) kernel = partial_squares_kernel<Packed<DType::bf16>>;
  kernel<<<SumSquares::kPartialSums, kThreads, 0, launch.stream>>>(runs, runs.rows, partials, meta);
  total_squares_kernel<<<1, SumSquares::kPartialSums, 0, launch.stream>>>(partials, meta,
                                                                          op.state.as<StepState>());
}

void run(const Launch& launch, const FinishStep& op) {
  finish_step_kernel<<<1, kThreads, 0, launch.stream>>>(
      op.state.as<StepState>(), op.batch.as<MicroBatchState>(), op.slots.as<ScaleSlot>(),
      static_cast<int>(op.slots.rows), op.rules);
}

}  // namespace quaver::cuda
