#include "kernels/cuda/common/reduce.cuh"
#include "kernels/cuda/ops.h"

// These ops see a row for each sample, or a number for each token, so they are written for plainness.
namespace quaver::cuda {
namespace {

constexpr int kHeadThreads = 128;

// A thread for each column, and a row of blocks for each row of `matrix`.
dim3 element_grid(const Tensor& matrix) {
  return {static_cast<unsigned>(matrix.rows), blocks_for(matrix.cols, kHeadThreads)};
}

__device__ int own_column() { return static_cast<int>(blockIdx.y * blockDim.x + threadIdx.x); }

__global__ void tanh_kernel(View x, View y) {
  const int col = own_column();
  if (col < x.cols) y.set(blockIdx.x, col, tanhf(x.get(blockIdx.x, col)));
}

__global__ void tanh_grad_kernel(View dy, View y, View dx) {
  const int col = own_column();
  if (col >= y.cols) return;
  const float value = y.get(blockIdx.x, col);
  dx.set(blockIdx.x, col, dy.get(blockIdx.x, col) * (1 - value * value));
}

__global__ void mean_rows_kernel(View x, const int32_t* firsts, const int32_t* counts, View means) {
  const int col = own_column();
  if (col >= x.cols) return;
  const int first = firsts[blockIdx.x];
  const int count = counts[blockIdx.x];
  float sum = 0;
#pragma unroll 8
  for (int row = first; row < first + count; ++row) sum += x.get(row, col);
  means.set(blockIdx.x, col, sum / static_cast<float>(max(count, 1)));
}

__global__ void mean_rows_grad_kernel(View dmeans, const int32_t* firsts, const int32_t* counts, View dx) {
  const int col = own_column();
  if (col >= dx.cols) return;
  const int first = firsts[blockIdx.x];
  const int count = counts[blockIdx.x];
  const float share = dmeans.get(blockIdx.x, col) / static_cast<float>(max(count, 1));
  for (int row = first; row < first + count; ++row) dx.set(row, col, share);
}

struct PairRows {
  const float2* losses;
  const int32_t* sides;
  const float* references;
  float* weights;
  float* pair_losses;
  int rows;
};

// A warp for each row. Those whose row opens a pair take all of that pair, and the others only clear their
// row's share of the results.
__global__ void weigh_pairs_kernel(PairRows in, float beta) {
  const auto first = static_cast<int>(global_thread() / kWarp);
  const auto lane = static_cast<int>(threadIdx.x % kWarp);
  if (first >= in.rows) return;
  if (in.sides[first] != kOpensPair) {
    if (lane == 0) in.pair_losses[first] = 0;
    if (lane == 0 && in.sides[first] == kInNoAnswer) in.weights[first] = 0;
    return;
  }
  int last = first + 1;
  for (;; last += kWarp) {
    const unsigned ends =
        __ballot_sync(kWholeWarp, last + lane >= in.rows || in.sides[last + lane] == kOpensPair);
    if (ends == 0) continue;
    last += __ffs(static_cast<int>(ends)) - 1;
    break;
  }
  double sum = 0;
  for (int row = first + lane; row < last; row += kWarp)
    sum += sign_of_side(in.sides[row]) * in.losses[row].y;
  const double margin = beta * (-warp_sum(sum) - in.references[first]);
  if (lane == 0) in.pair_losses[first] = static_cast<float>(preference_loss(margin));
  const double weight = beta * preference_slope(margin);
  for (int row = first + lane; row < last; row += kWarp) {
    if (in.sides[row] != kInNoAnswer)
      in.weights[row] = static_cast<float>(sign_of_side(in.sides[row]) * weight);
  }
}

__global__ void sum_pairs_kernel(const float* pair_losses, int rows, StepState* state) {
  double sum = 0;
  for (int row = threadIdx.x; row < rows; row += blockDim.x) sum += pair_losses[row];
  sum = block_sum(sum);
  if (threadIdx.x == 0) state->loss_sum += sum;
}

}  // namespace

void run(const Launch& launch, const Tanh& op) {
  tanh_kernel<<<element_grid(op.x), kHeadThreads, 0, launch.stream>>>(op.x, op.y);
}

void run(const Launch& launch, const TanhGrad& op) {
  tanh_grad_kernel<<<element_grid(op.y), kHeadThreads, 0, launch.stream>>>(op.dy, op.y, op.dx);
}

void run(const Launch& launch, const MeanRows& op) {
  mean_rows_kernel<<<element_grid(op.means), kHeadThreads, 0, launch.stream>>>(
      op.x, op.runs.firsts.as<int32_t>(), op.runs.counts.as<int32_t>(), op.means);
}

void run(const Launch& launch, const MeanRowsGrad& op) {
  mean_rows_grad_kernel<<<element_grid(op.dmeans), kHeadThreads, 0, launch.stream>>>(
      op.dmeans, op.runs.firsts.as<int32_t>(), op.runs.counts.as<int32_t>(), op.dx);
}

void run(const Launch& launch, const WeighPairs& op) {
  const PairRows in{op.losses.as<float2>(), op.sides.as<int32_t>(),     op.references.as<float>(),
                    op.weights.as<float>(), launch.scratch.as<float>(), static_cast<int>(op.losses.rows)};
  weigh_pairs_kernel<<<blocks_for(op.losses.rows * kWarp, kHeadThreads), kHeadThreads, 0, launch.stream>>>(
      in, op.beta);
  sum_pairs_kernel<<<1, 1024, 0, launch.stream>>>(in.pair_losses, in.rows, op.state.as<StepState>());
}

}  // namespace quaver::cuda
