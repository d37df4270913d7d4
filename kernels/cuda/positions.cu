#include "kernels/cuda/ops.h"
#include "kernels/cuda/reduce.cuh"

namespace quaver::cuda {
namespace {

constexpr int kThreads = 256;

struct RotateArgs {
  View x, angles;
  const int32_t* positions;
  int64_t items;
  int sequence;
  float direction;
};

// A thread turns a run of pairs, or with Loose access a single pair.
template <typename Access>
__global__ void rotate_kernel(const __grid_constant__ RotateArgs args) {
  constexpr int kPairs = Access::kApproximate ? kRun : 1;
  const int64_t item = global_thread();
  if (item >= args.items) return;
  const int half = args.angles.cols / 2;
  const int per_row = args.x.cols / 2 / kPairs;
  const int row = static_cast<int>(item / per_row);
  const int pair = static_cast<int>(item - int64_t{row} * per_row) * kPairs;
  const int within = pair % half;
  const int col = 2 * (pair - within) + within;
  const int position = args.positions != nullptr ? args.positions[row] : row % args.sequence;

  Values first, second, cosines, sines;
  if constexpr (kPairs == 1) {
    first[0] = args.x.get(row, col);
    second[0] = args.x.get(row, col + half);
    cosines[0] = *args.angles.at<float>(position, within);
    sines[0] = *args.angles.at<float>(position, half + within);
  } else {
    Access::unpack(Access::load(args.x, row, col), first);
    Access::unpack(Access::load(args.x, row, col + half), second);
    Loose::unpack(Loose::load(args.angles, position, within), cosines);
    Loose::unpack(Loose::load(args.angles, position, half + within), sines);
  }
#pragma unroll
  for (int i = 0; i < kPairs; ++i) {
    const float sine = sines[i] * args.direction;
    const float turned = first[i] * cosines[i] - second[i] * sine;
    second[i] = second[i] * cosines[i] + first[i] * sine;
    first[i] = turned;
  }
  if constexpr (kPairs == 1) {
    args.x.set(row, col, first[0]);
    args.x.set(row, col + half, second[0]);
  } else {
    Access::store(args.x, row, col, first);
    Access::store(args.x, row, col + half, second);
  }
}

// A block writes one row.
__global__ void relative_bias_kernel(View table, const int32_t* buckets, View bias, int queries) {
  const int head = blockIdx.x / queries;
  buckets += queries - 1 - blockIdx.x % queries;
  for (int key = threadIdx.x; key < bias.cols; key += blockDim.x)
    bias.set(blockIdx.x, key, table.get(buckets[key], head));
}

// sums[head, j - i + Q - 1] adds up one diagonal of a head's gradient.
__global__ void sum_diagonals_kernel(View dbias, int queries, int diagonals, float* sums) {
  const int diagonal = static_cast<int>(global_thread());
  if (diagonal >= diagonals) return;
  const int shift = diagonal - (queries - 1);
  float sum = 0;
#pragma unroll 8
  for (int query = max(0, -shift); query < min(queries, dbias.cols - shift); ++query) {
    sum += *dbias.at<float>(int64_t{blockIdx.y} * queries + query, query + shift);
  }
  sums[blockIdx.y * diagonals + diagonal] = sum;
}

// A warp takes one entry of the table.
__global__ void sum_buckets_kernel(const float* sums, const int32_t* buckets, int diagonals, View dtable) {
  float sum = 0;
  for (int i = threadIdx.x; i < diagonals; i += kWarp)
    sum += buckets[i] == blockIdx.x ? sums[blockIdx.y * diagonals + i] : 0;
  sum = warp_sum(sum);
  if (threadIdx.x == 0) *dtable.at<float>(blockIdx.x, blockIdx.y) += sum;
}

}  // namespace

void run(const Launch& launch, const Rotate& op) {
  const auto start = [&]<typename Access>(Access) {
    const int64_t items = op.x.size() / 2 / (Access::kApproximate ? kRun : 1);
    rotate_kernel<Access><<<blocks_for(items, kThreads), kThreads, 0, launch.stream>>>(
        {op.x, op.angles, op.positions.as<int32_t>(), items, static_cast<int>(op.sequence),
         op.inverse ? -1.0F : 1.0F});
  };
  if (op.angles.cols % (2 * kRun) != 0) return start(Loose{});
  with_access({op.x}, start);
}

void run(const Launch& launch, const RelativeBias& op) {
  relative_bias_kernel<<<static_cast<unsigned>(op.bias.rows), 128, 0, launch.stream>>>(
      op.table, op.buckets.as<int32_t>(), op.bias, static_cast<int>(op.bias.rows / op.table.cols));
}

void run(const Launch& launch, const RelativeBiasGrad& op) {
  const auto heads = static_cast<unsigned>(op.dtable.cols);
  const auto diagonals = static_cast<int>(op.buckets.size());
  auto* sums = launch.scratch.as<float>();
  sum_diagonals_kernel<<<dim3(blocks_for(diagonals, 64), heads), 64, 0, launch.stream>>>(
      op.dbias, static_cast<int>(op.dbias.rows / heads), diagonals, sums);
  sum_buckets_kernel<<<dim3(static_cast<unsigned>(op.dtable.rows), heads), kWarp, 0, launch.stream>>>(
      sums, op.buckets.as<int32_t>(), diagonals, op.dtable);
}

}  // namespace quaver::cuda
