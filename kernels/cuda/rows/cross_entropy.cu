#include "kernels/cuda/common/block_tiles.cuh"
#include "kernels/cuda/common/softmax.cuh"
#include "kernels/cuda/ops.h"

namespace quaver::cuda {
namespace {

struct Logits {
  View view;
  int vocab;
  const int32_t* targets;
  float2* losses;

  __device__ void record(int row, const SoftmaxSum& total) const {
    const int target = targets[row];
    const float log_sum = total.logarithm();
    losses[row] = target < 0 ? float2{0, 0} : float2{log_sum, log_sum - view.get(row, target)};
  }
};

// A block takes one row.
template <typename Access>
__global__ void row_loss_kernel(const __grid_constant__ Logits logits) {
  __shared__ float2 warps[kWarp];
  SoftmaxSum total;
#pragma unroll 4
  for (int col = threadIdx.x * kRun; col < logits.vocab; col += blockDim.x * kRun) {
    Values values;
    Access::unpack(Access::load(logits.view, blockIdx.x, col), values);
    SoftmaxSum part;
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      if (col + i >= logits.vocab) values[i] = -FLT_MAX;
      part.largest = fmaxf(part.largest, values[i]);
    }
#pragma unroll
    for (const float value : values) part.sum += power_of_two((value - part.largest) * kLog2E);
    total.merge(part);
  }
  total.merge_lanes();
  if (threadIdx.x % kWarp == 0) warps[threadIdx.x / kWarp] = {total.largest, total.sum};
  __syncthreads();
  if (threadIdx.x >= kWarp) return;
  total = threadIdx.x < blockDim.x / kWarp ? SoftmaxSum{warps[threadIdx.x].x, warps[threadIdx.x].y}
                                           : SoftmaxSum{};
  total.merge_lanes();
  if (threadIdx.x == 0) logits.record(blockIdx.x, total);
}

// A block takes 32 rows, and each of its warps every 32nd part of them.
__global__ void merge_parts_kernel(const __grid_constant__ Logits logits, const float2* parts, int count,
                                   int rows) {
  __shared__ float2 warps[kWarp][kWarp + 1];
  const int first_row = blockIdx.x * kWarp;
  SoftmaxSum total;
#pragma unroll 4
  for (int part = threadIdx.y; part < count; part += kWarp) {
    const float2 one = parts[int64_t{part} * rows + min(first_row + static_cast<int>(threadIdx.x), rows - 1)];
    total.merge({one.x, one.y});
  }
  warps[threadIdx.y][threadIdx.x] = {total.largest, total.sum};
  __syncthreads();
  total = {warps[threadIdx.x][threadIdx.y].x, warps[threadIdx.x][threadIdx.y].y};
  total.merge_lanes();
  if (threadIdx.x == 0 && first_row + threadIdx.y < rows) logits.record(first_row + threadIdx.y, total);
}

__global__ void sum_losses_kernel(const float2* losses, int rows, StepState* state) {
  double sum = 0;
  for (int row = threadIdx.x; row < rows; row += blockDim.x) sum += losses[row].y;
  sum = block_sum(sum);
  if (threadIdx.x == 0) state->loss_sum += sum;
}

template <typename Access>
struct GradientProducer : ProducerBase<Access> {
  static constexpr bool kOftenLean = true;
  static constexpr int kResidentBlocks = Access::kApproximate ? 4 : 1;
  struct Loaded {
    typename Access::Raw raw;
    float log_sum;
    int target;
  };
  Logits logits;
  const MicroBatchState* batch;
  const StepState* state;
  const float* row_weights;  // optional

  __device__ float column(int /*col*/) const { return batch->target_weight * state->loss_scale; }

  __device__ Loaded load(int row, int col) const {
    return {Access::load(logits.view, row, col), logits.losses[row].x, logits.targets[row]};
  }

  __device__ void compute(float weight, const Loaded& loaded, int row, int col, Values (&out)[1]) const {
    if (row_weights != nullptr) weight *= row_weights[row];
    Access::unpack(loaded.raw, out[0]);
#pragma unroll
    for (float& value : out[0]) value = power_of_two((value - loaded.log_sum) * kLog2E) * weight;
    // Nearly every run holds neither the target nor any padding.
    if (loaded.target >= 0 && loaded.target / kRun != col / kRun && col + kRun <= logits.vocab) return;
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      if (col + i == loaded.target) out[0][i] -= weight;
      if (loaded.target < 0 || col + i >= logits.vocab) out[0][i] = 0;
    }
  }
};

Logits logits_of(const CrossEntropy& op) {
  return {op.logits, static_cast<int>(op.vocab), op.targets.as<int32_t>(), op.losses.as<float2>()};
}

// What follows the rows' losses.
void sum_and_differentiate(const Launch& launch, const CrossEntropy& op) {
  auto* state = op.state.as<StepState>();
  if (op.adds_loss) {
    sum_losses_kernel<<<1, 1024, 0, launch.stream>>>(op.losses.as<float2>(), static_cast<int>(op.logits.rows),
                                                     state);
  }
  if (!op.dlogits) return;
  with_access({op.logits, op.dlogits.wide}, [&]<typename Access>(Access) {
    produce(launch,
            GradientProducer<Access>{
                {}, logits_of(op), op.batch.as<MicroBatchState>(), state, op.weights.as<float>()},
            op.dlogits, op.logits.rows, op.logits.cols, op.then);
  });
}

}  // namespace

void run(const Launch& launch, const CrossEntropy& op) {
  if (op.is_piece) return sum_and_differentiate(launch, op);
  const auto threads =
      static_cast<unsigned>(std::min<int64_t>(round_up(ceil_div(op.vocab, 4 * kRun), kWarp), 256));
  with_access({op.logits}, [&]<typename Access>(Access) {
    row_loss_kernel<Access>
        <<<static_cast<unsigned>(op.logits.rows), threads, 0, launch.stream>>>(logits_of(op));
  });
  sum_and_differentiate(launch, op);
}

void finish_cross_entropy(const Launch& launch, const CrossEntropy& op, const float2* partial_sums,
                          int count) {
  merge_parts_kernel<<<blocks_for(op.logits.rows, kWarp), dim3(kWarp, kWarp), 0, launch.stream>>>(
      logits_of(op), partial_sums, count, static_cast<int>(op.logits.rows));
  sum_and_differentiate(launch, op);
}

}  // namespace quaver::cuda
