#include "kernels/cuda/ops.h"
#include "kernels/cuda/tiles.cuh"

namespace quaver::cuda {
namespace {

constexpr int kThreads = 256;

__global__ void partial_squares_kernel(const float4* x, int64_t count, double* partials) {
  double sum = 0;
#pragma unroll 4
  for (int64_t i = global_thread(); i < count; i += int64_t{gridDim.x} * kThreads) {
    const float4 v = x[i];
    sum += double{v.x} * v.x + double{v.y} * v.y + double{v.z} * v.z + double{v.w} * v.w;
  }
  sum = block_sum(sum);
  if (threadIdx.x == 0) partials[blockIdx.x] = sum;
}

__global__ void total_squares_kernel(const double* partials, StepState* state) {
  const double sum = block_sum(partials[threadIdx.x]);
  if (threadIdx.x == 0) state->grad_squares += sum;
}

__global__ void finish_step_kernel(StepState* state, const MicroBatchState* batch, const ScaleSlot* slots,
                                   int count, StepRules rules) {
  bool finite = true;
  for (int i = threadIdx.x; i < count; i += blockDim.x) finite = finite && is_finite(slots[i].amax);
  finite = __syncthreads_and(finite) != 0;
  if (threadIdx.x == 0) finish_step(*state, rules, batch->target_weight, finite);
}

// A run is 128 bytes of loads already, so each is loaded as it is computed.
struct AdamProducer : ProducerBase<Loose> {
  static constexpr int kResidentBlocks = 3;
  static constexpr bool kColumnSums = false;
  struct Loaded {};
  View weight, grad, first_moment, second_moment;
  const StepState* state;
  AdamRules rules;
  uint64_t rounding_key;

  __device__ StepState column(int /*col*/) const { return *state; }
  __device__ Loaded load(int /*row*/, int /*col*/) const { return {}; }

  __device__ void compute(const StepState& step, Loaded, int row, int col, Values (&out)[1]) const {
    Loose::Raw g = Loose::load(grad, row, col);
    Loose::Raw m = Loose::load(first_moment, row, col);
    Loose::Raw v = Loose::load(second_moment, row, col);
    Values& w = out[0];
    Loose::unpack(Loose::load(weight, row, col), w);
    Values zeros = {};
    Loose::store(grad, row, col, zeros);
    if (step.skipped != 0) return;
#pragma unroll
    for (int i = 0; i < kRun; ++i) adam_update(rules, step, g.values[i], w[i], m.values[i], v.values[i]);
    if (weight.dtype != DType::f32) {
      const RandomBits noise = rounding_noise(rounding_key, step.step, row, col / kRun);
#pragma unroll
      for (int i = 0; i < kRun; ++i) w[i] = round_stochastically(w[i], weight.dtype, noise.half_word(i));
    }
    Loose::store(first_moment, row, col, m.values);
    Loose::store(second_moment, row, col, v.values);
    Loose::store(weight, row, col, w);
  }
};

}  // namespace

void run(const Launch& launch, const SumSquares& op) {
  auto* partials = launch.scratch.as<double>();
  partial_squares_kernel<<<SumSquares::kPartialSums, kThreads, 0, launch.stream>>>(op.x.as<float4>(),
                                                                                   op.x.size() / 4, partials);
  total_squares_kernel<<<1, SumSquares::kPartialSums, 0, launch.stream>>>(partials, op.state.as<StepState>());
}

void run(const Launch& launch, const FinishStep& op) {
  finish_step_kernel<<<1, kThreads, 0, launch.stream>>>(
      op.state.as<StepState>(), op.batch.as<MicroBatchState>(), op.slots.as<ScaleSlot>(),
      static_cast<int>(op.slots.rows), op.rules);
}

void run(const Launch& launch, const AdamW& op) {
  const AdamProducer producer{
      {},       op.weight,      op.grad, op.first_moment, op.second_moment, op.state.as<StepState>(),
      op.rules, op.rounding_key};
  produce(launch, producer, op.compute, op.weight.rows, op.weight.cols);
}

}  // namespace quaver::cuda
