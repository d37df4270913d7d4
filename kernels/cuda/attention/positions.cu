#include <bit>

#include "kernels/cuda/common/tiles.cuh"
#include "kernels/cuda/ops.h"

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

// Casts a matrix whose first columns turn on the way. A run's partner is another thread's own run, so it
// comes from the cache.
template <typename Access>
struct RotatingProducer : ProducerBase<Access> {
  static constexpr bool kOftenLean = true;
  struct Loaded {
    typename Access::Raw own, partner;
  };
  struct Column {
    int angle;
    float sign;  // of the sine; 0 if the run does not turn
  };
  RotateArgs args;
  View x;

  __device__ int half() const { return args.angles.cols / 2; }
  __device__ bool in_first_half(int col) const { return (col & half()) == 0; }

  __device__ Column column(int col) const {
    return {col & (half() - 1), col >= args.x.cols   ? 0
                                : in_first_half(col) ? -args.direction
                                                     : args.direction};
  }

  __device__ Loaded load(int row, int col) const {
    return {Access::load(x, row, col), Access::load(x, row, col < args.x.cols ? col ^ half() : col)};
  }

  __device__ void compute(const Column& column, const Loaded& loaded, int row, int /*col*/,
                          Values (&out)[1]) const {
    Access::unpack(loaded.own, out[0]);
    if (column.sign == 0) return;
    const int position = args.positions != nullptr ? args.positions[row] : row % args.sequence;
    const auto* cosines = reinterpret_cast<const float4*>(args.angles.at<float>(position, column.angle));
    const float4* sines = cosines + half() / 4;
    Values partner;
    Access::unpack(loaded.partner, partner);
#pragma unroll
    for (int i = 0; i < kRun; i += 4) {
      const float4 cosine = __ldg(cosines + i / 4);
      const float4 sine = __ldg(sines + i / 4);
      const auto turn = [&](int at, float c, float s) {
        return out[0][at] * c + partner[at] * column.sign * s;
      };
      Access::round(turn(i, cosine.x, sine.x), turn(i + 1, cosine.y, sine.y), &out[0][i]);
      Access::round(turn(i + 2, cosine.z, sine.z), turn(i + 3, cosine.w, sine.w), &out[0][i + 2]);
    }
  }
};

__global__ void relative_bias_kernel(View table, const int32_t* buckets, View bias) {
  const auto distance = static_cast<int>(global_thread());
  if (distance < bias.cols) bias.set(blockIdx.y, distance, table.get(buckets[distance], blockIdx.y));
}

// A thread adds up one diagonal of one head.
__global__ void add_diagonals_kernel(View dscores, int queries, View dbias) {
  const int diagonal = static_cast<int>(global_thread());
  if (diagonal >= dbias.cols) return;
  const int shift = diagonal - (queries - 1);
  float sum = 0;
#pragma unroll 8
  for (int query = max(0, -shift); query < min(queries, dscores.cols - shift); ++query)
    sum += dscores.get(int64_t{blockIdx.y} * queries + query, query + shift);
  *dbias.at<float>(blockIdx.y, diagonal) += sum;
}

// A warp takes one entry of the table.
__global__ void sum_buckets_kernel(View dbias, const int32_t* buckets, View dtable) {
  float sum = 0;
  for (int i = threadIdx.x; i < dbias.cols; i += kWarp)
    sum += buckets[i] == blockIdx.x ? *dbias.at<float>(blockIdx.y, i) : 0;
  sum = warp_sum(sum);
  if (threadIdx.x == 0) *dtable.at<float>(blockIdx.x, blockIdx.y) += sum;
}

RotateArgs args_of(const Rotate& op, int64_t items = 0) {
  return {op.x,
          op.angles,
          op.positions.as<int32_t>(),
          items,
          static_cast<int>(op.sequence),
          op.inverse ? -1.0F : 1.0F};
}

}  // namespace

void run(const Launch& launch, const Rotate& op) {
  const auto start = [&]<typename Access>(Access) {
    const int64_t items = op.x.size() / 2 / (Access::kApproximate ? kRun : 1);
    rotate_kernel<Access><<<blocks_for(items, kThreads), kThreads, 0, launch.stream>>>(args_of(op, items));
  };
  if (op.angles.cols % (2 * kRun) != 0) return start(Loose{});
  with_access({op.x}, start);
}

void run(const Launch& launch, const RotateCast& op) {
  const auto& [rotate, cast] = op;
  const auto apart = [&] {
    run(launch, op.rotate);
    run(launch, op.cast);
  };
  if (rotate.angles.cols < 2 * kRun || !std::has_single_bit(static_cast<uint64_t>(rotate.angles.cols)))
    return apart();
  with_access({cast.x}, [&]<typename Access>(Access) {
    if constexpr (Access::kApproximate) {
      produce(launch, RotatingProducer<Access>{{}, args_of(op.rotate), op.cast.x}, op.cast.y, op.cast.x.rows,
              op.cast.x.cols);
    } else {
      apart();
    }
  });
}

void run(const Launch& launch, const RelativeBias& op) {
  relative_bias_kernel<<<dim3(blocks_for(op.bias.cols, kThreads), static_cast<unsigned>(op.bias.rows)),
                         kThreads, 0, launch.stream>>>(op.table, op.buckets.as<int32_t>(), op.bias);
}

void add_diagonals(const Launch& launch, const Tensor& dscores, const Tensor& dbias) {
  add_diagonals_kernel<<<dim3(blocks_for(dbias.cols, 64), static_cast<unsigned>(dbias.rows)), 64, 0,
                         launch.stream>>>(dscores, static_cast<int>(dscores.rows / dbias.rows), dbias);
}

void run(const Launch& launch, const RelativeBiasGrad& op) {
  sum_buckets_kernel<<<dim3(static_cast<unsigned>(op.dtable.rows), static_cast<unsigned>(op.dtable.cols)),
                       kWarp, 0, launch.stream>>>(op.dbias, op.buckets.as<int32_t>(), op.dtable);
}

}  // namespace quaver::cuda
