#include "kernels/choice/choice.h"
#include "kernels/cuda/common/tiles.cuh"
#include "kernels/cuda/ops.h"

// The norm and rotation of query and key heads, in one pass each way. With z = r x the normalised head, and g
// its result's gradient turned back: dgamma = g z, and dx = r (gamma g - z mean(gamma g z)).
namespace quaver::cuda {
namespace {

using Bf16 = Packed<DType::bf16>;

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarp;
constexpr int kPairsEach = kWidestHead / 2 / kWarp;  // of a lane, when a warp takes a head
static_assert(NormRotateGrad::kSumRows == kTile);

struct HeadArgs {
  View x, turned, angles, q_gamma, k_gamma;
  const int32_t* positions;
  int rows, sequence, query_cols;
  float eps, gamma_offset;

  HeadArgs(const HeadNorm& norm, const Rotate& rotate)
      : x(norm.x),
        turned(rotate.x),
        angles(rotate.angles),
        q_gamma(norm.q_gamma),
        k_gamma(norm.k_gamma),
        positions(rotate.positions.as<int32_t>()),
        rows(static_cast<int>(norm.x.rows)),
        sequence(static_cast<int>(rotate.sequence)),
        query_cols(static_cast<int>(norm.query_heads * norm.q_gamma.cols)),
        eps(norm.eps),
        gamma_offset(norm.gamma_offset) {}

  __host__ __device__ int width() const { return angles.cols; }
  __device__ const View& gamma_at(int col) const { return col < query_cols ? q_gamma : k_gamma; }
  __device__ const float* angles_at(int row) const {
    return angles.at<float>(positions != nullptr ? positions[row] : row % sequence, 0);
  }
};

__device__ void load_floats(const float* from, Values& values) {
  const float4 low = __ldg(reinterpret_cast<const float4*>(from));
  const float4 high = __ldg(reinterpret_cast<const float4*>(from) + 1);
  Loose::unpack({{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}}, values);
}

// A thread keeps one row's angles for a run of pairs, and takes that run of every head.
template <int kWidth>
__global__ void __launch_bounds__(kThreads) norm_rotate_kernel(const __grid_constant__ HeadArgs args) {
  constexpr int kHalf = kWidth / 2;
  constexpr int kLanes = kHalf / kRun;
  constexpr int kHeadsInFlight = 4;
  const int own_row = (block_from_last() * kThreads + threadIdx.x) / kLanes;
  const int row = min(own_row, args.rows - 1);
  const int within = threadIdx.x % kLanes * kRun;
  Values cosines, sines;
  load_floats(args.angles_at(row) + within, cosines);
  load_floats(args.angles_at(row) + kHalf + within, sines);
  for (int first = within; first < args.x.cols; first += kHeadsInFlight * kWidth) {
    Bf16::Raw loaded[kHeadsInFlight][2];
#pragma unroll
    for (int i = 0; i < 2 * kHeadsInFlight; ++i) {
      if (first + i * kHalf < args.x.cols)
        loaded[i / 2][i % 2] = Bf16::load<Reuse::late>(args.x, row, first + i * kHalf);
    }
#pragma unroll
    for (int head = 0; head < kHeadsInFlight; ++head) {
      const int col = first + head * kWidth;
      if (col >= args.x.cols) break;
      Values low, high, low_gamma, high_gamma;
      Bf16::unpack(loaded[head][0], low);
      Bf16::unpack(loaded[head][1], high);
      load_vector<Bf16>(args.gamma_at(col), within, low_gamma);
      load_vector<Bf16>(args.gamma_at(col), kHalf + within, high_gamma);
      float squares = 0;
#pragma unroll
      for (int i = 0; i < kRun; ++i) squares += low[i] * low[i] + high[i] * high[i];
      const float inverse = rsqrtf(warp_sum<kLanes>(squares) / kWidth + args.eps);
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        const float a = low[i] * inverse * (low_gamma[i] + args.gamma_offset);
        const float b = high[i] * inverse * (high_gamma[i] + args.gamma_offset);
        low[i] = a * cosines[i] - b * sines[i];
        high[i] = b * cosines[i] + a * sines[i];
      }
      if (own_row != row) continue;
      Bf16::store(args.turned, row, col, low);
      Bf16::store(args.turned, row, col + kHalf, high);
    }
  }
}

// The threads of a head lie side by side, and all have the same row. Each reads only the run that it writes,
// so the result may replace the gradient.
template <int kWidth>
struct HeadGradProducer : ProducerBase<Bf16> {
  static constexpr int kLanes = kWidth / kRun;
  struct Loaded {
    Bf16::Raw x, grad;
    const float* angles;
  };
  struct Column {
    Values gamma;
  };
  const HeadArgs& args;
  Values& dgamma;

  __device__ Column column(int col) const {
    Column column;
    load_vector<Bf16>(args.gamma_at(col), col % kWidth, column.gamma);
#pragma unroll
    for (float& value : column.gamma) value += args.gamma_offset;
    return column;
  }

  __device__ Loaded load(int row, int col) const {
    return {Bf16::load<Reuse::late>(args.x, row, col), Bf16::load<Reuse::late>(args.turned, row, col),
            args.angles_at(row) + col % (kWidth / 2)};
  }

  __device__ void compute(const Column& column, const Loaded& loaded, int /*row*/, int col,
                          Values (&out)[1]) const {
    const unsigned head = ((1U << kLanes) - 1) << (threadIdx.x % kWarp / kLanes * kLanes);
    const auto across = [&](uint32_t word) { return __shfl_xor_sync(head, word, kLanes / 2); };
    Values x, g, partner, cosines, sines;
    load_floats(loaded.angles, cosines);
    load_floats(loaded.angles + kWidth / 2, sines);
    Bf16::unpack(loaded.x, x);
    Bf16::unpack(loaded.grad, g);
    Bf16::unpack({across(loaded.grad.x), across(loaded.grad.y), across(loaded.grad.z), across(loaded.grad.w)},
                 partner);
    const float sign = col % kWidth < kWidth / 2 ? 1.0F : -1.0F;
    float squares = 0;
    float along = 0;
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      g[i] = g[i] * cosines[i] + partner[i] * sign * sines[i];
      squares += x[i] * x[i];
      along += column.gamma[i] * g[i] * x[i];
    }
#pragma unroll
    for (int distance = kLanes / 2; distance > 0; distance /= 2) {
      squares += __shfl_xor_sync(head, squares, distance);
      along += __shfl_xor_sync(head, along, distance);
    }
    const float inverse = rsqrtf(squares / kWidth + args.eps);
    const float pull = along * inverse * inverse / kWidth;
    const auto gradient = [&](int i) {
      dgamma[i] += g[i] * inverse * x[i];
      return (column.gamma[i] * g[i] - x[i] * pull) * inverse;
    };
#pragma unroll
    for (int i = 0; i < kRun; i += 2) Bf16::round(gradient(i), gradient(i + 1), &out[0][i]);
  }
};

// `sums` gives only the place of dgamma's partial sums.
template <int kWidth>
__global__ void __launch_bounds__(kTileThreads, 2)
    norm_rotate_grad_kernel(const __grid_constant__ HeadArgs args, const __grid_constant__ TileTarget target,
                            const __grid_constant__ TileTarget sums) {
  __shared__ TransposeStage stage;
  const int index = block_from_last();
  const int col_tiles = (target.cols + kTile - 1) / kTile;
  Values dgamma[1] = {};
  produce_tile(HeadGradProducer<kWidth>{{}, args, dgamma[0]}, target, index);
  write_column_sums(stage, sums, dgamma, index / col_tiles, index % col_tiles * kTile);
}

// A warp's hold on one head of any type and width. A lane has every 32nd pair.
struct LooseHead {
  float2 pairs[kPairsEach];

  template <typename Body>
  __device__ static void each(const HeadArgs& args, Body body) {
#pragma unroll
    for (int i = 0; i < kPairsEach; ++i) {
      const int within = i * kWarp + threadIdx.x % kWarp;
      if (within < args.width() / 2) body(i, within, within + args.width() / 2);
    }
  }

  __device__ LooseHead(const HeadArgs& args, const View& view, int row, int first, float offset = 0) {
    each(args, [&](int i, int low, int high) {
      pairs[i] = {view.get(row, first + low) + offset, view.get(row, first + high) + offset};
    });
  }

  // Returns the factor.
  __device__ float normalize(const HeadArgs& args) {
    float squares = 0;
    each(args, [&](int i, int, int) { squares += pairs[i].x * pairs[i].x + pairs[i].y * pairs[i].y; });
    const float inverse = 1 / sqrtf(warp_sum(squares) / args.width() + args.eps);
    each(args, [&](int i, int, int) { pairs[i] = {pairs[i].x * inverse, pairs[i].y * inverse}; });
    return inverse;
  }
};

__global__ void loose_norm_rotate_kernel(const __grid_constant__ HeadArgs args) {
  const int row = blockIdx.x * kWarps + threadIdx.x / kWarp;
  const int first = blockIdx.y * args.width();
  if (row >= args.rows) return;
  const LooseHead gamma(args, args.gamma_at(first), 0, 0, args.gamma_offset);
  LooseHead z(args, args.x, row, first);
  z.normalize(args);
  const float* angles = args.angles_at(row);
  LooseHead::each(args, [&](int i, int low, int high) {
    const float a = z.pairs[i].x * gamma.pairs[i].x;
    const float b = z.pairs[i].y * gamma.pairs[i].y;
    args.turned.set(row, first + low, a * angles[low] - b * angles[high]);
    args.turned.set(row, first + high, b * angles[low] + a * angles[high]);
  });
}

// A block takes one head of a tile of rows.
__global__ void loose_norm_rotate_grad_kernel(const __grid_constant__ HeadArgs args, float* partials) {
  __shared__ float warp_sums[kWarps][kWidestHead];
  const int warp = threadIdx.x / kWarp;
  const int first = blockIdx.y * args.width();
  const LooseHead gamma(args, args.gamma_at(first), 0, 0, args.gamma_offset);
  float2 dgamma[kPairsEach] = {};
  for (int row = blockIdx.x * kTile + warp; row < min(args.rows, (blockIdx.x + 1) * kTile); row += kWarps) {
    LooseHead g(args, args.turned, row, first);
    LooseHead z(args, args.x, row, first);
    const float inverse = z.normalize(args);
    const float* angles = args.angles_at(row);
    float along = 0;
    LooseHead::each(args, [&](int i, int low, int high) {
      const float a = g.pairs[i].x * angles[low] + g.pairs[i].y * angles[high];
      const float b = g.pairs[i].y * angles[low] - g.pairs[i].x * angles[high];
      dgamma[i] = {dgamma[i].x + a * z.pairs[i].x, dgamma[i].y + b * z.pairs[i].y};
      g.pairs[i] = {a * gamma.pairs[i].x, b * gamma.pairs[i].y};
      along += g.pairs[i].x * z.pairs[i].x + g.pairs[i].y * z.pairs[i].y;
    });
    const float mean = warp_sum(along) / args.width();
    LooseHead::each(args, [&](int i, int low, int high) {
      args.turned.set(row, first + low, (g.pairs[i].x - z.pairs[i].x * mean) * inverse);
      args.turned.set(row, first + high, (g.pairs[i].y - z.pairs[i].y * mean) * inverse);
    });
  }
  LooseHead::each(args, [&](int i, int low, int high) {
    warp_sums[warp][low] = dgamma[i].x;
    warp_sums[warp][high] = dgamma[i].y;
  });
  __syncthreads();
  if (threadIdx.x >= args.width()) return;
  float sum = 0;
  for (const auto& sums : warp_sums) sum += sums[threadIdx.x];
  partials[int64_t{blockIdx.x} * args.x.cols + first + threadIdx.x] = sum;
}

// A block sums one column of one of the weights, over its heads and the tiles of rows.
__global__ void sum_heads_kernel(const __grid_constant__ HeadArgs args, const float* partials,
                                 float* dq_gamma, float* dk_gamma) {
  const bool keys = blockIdx.y == 1;
  float* total = keys ? dk_gamma : dq_gamma;
  if (total == nullptr) return;
  const int heads = (keys ? args.x.cols - args.query_cols : args.query_cols) / args.width();
  partials += (keys ? args.query_cols : 0) + blockIdx.x;
  float sum = 0;
#pragma unroll 4
  for (int i = threadIdx.x; i < (args.rows + kTile - 1) / kTile * heads; i += kThreads)
    sum += partials[int64_t{i / heads} * args.x.cols + i % heads * args.width()];
  const double whole = block_sum(sum);
  if (threadIdx.x == 0) total[blockIdx.x] += static_cast<float>(whole);
}

}  // namespace

void run(const Launch& launch, const NormRotate& op) {
  const HeadArgs args(op.norm, op.rotate);
  if (choose(op, launch.target).kernel == Kernel::loose_norm) {
    const dim3 grid(blocks_for(args.rows, kWarps), args.x.cols / args.width());
    loose_norm_rotate_kernel<<<grid, kThreads, 0, launch.stream>>>(args);
    return;
  }
  const auto kernel = args.width() == 64 ? norm_rotate_kernel<64> : norm_rotate_kernel<128>;
  kernel<<<blocks_for(int64_t{args.rows} * args.width() / (2 * kRun), kThreads), kThreads, 0,
           launch.stream>>>(args);
}

void run(const Launch& launch, const NormRotateGrad& op) { run_and_cast(launch, op, {.wide = op.rotate.x}); }

void run_and_cast(const Launch& launch, const NormRotateGrad& op, const CastOut& out) {
  const HeadArgs args(op.norm, op.rotate);
  const unsigned row_tiles = blocks_for(args.rows, kTile);
  Launch rest = launch;
  TileTarget sums;
  sums.cols = args.x.cols;
  sums.partials = take<float>(rest.scratch, int64_t{row_tiles} * args.x.cols);
  if (choose(op, launch.target).kernel == Kernel::loose_norm) {
    loose_norm_rotate_grad_kernel<<<dim3(row_tiles, args.x.cols / args.width()), kThreads, 0,
                                    launch.stream>>>(args, sums.partials);
    if (!out.wide) run(rest, Cast{op.rotate.x, out});
  } else {
    const TileTarget target(rest, out, args.rows, args.x.cols);
    const auto kernel = args.width() == 64 ? norm_rotate_grad_kernel<64> : norm_rotate_grad_kernel<128>;
    kernel<<<target.tiles(), kTileThreads, 0, launch.stream>>>(args, target, sums);
    target.add_column_sums(rest, out);
  }
  if (!op.norm.dq_gamma && !op.norm.dk_gamma) return;
  sum_heads_kernel<<<dim3(args.width(), 2), kThreads, 0, launch.stream>>>(
      args, sums.partials, op.norm.dq_gamma.as<float>(), op.norm.dk_gamma.as<float>());
}

}  // namespace quaver::cuda
