#include <algorithm>

#include "kernels/choice/choice.h"
#include "kernels/cuda/common/sink.cuh"
#include "kernels/cuda/ops.h"

// A block spans the whole width, each thread keeping one run of columns, and walks down a strip of rows a
// band at a time. So gamma and the column sums stay in registers, a row's sums take one exchange through
// shared memory, and every tensor is read once.
namespace quaver::cuda {
namespace {

static_assert(NormTiling::kRun == kRun);

// What a kernel is compiled for. With the widest rows a thread has only 64 registers, and so takes half a
// band at a time.
template <typename AccessType, bool kDrops, bool kWidest>
struct Variant {
  using Access = AccessType;
  static constexpr bool kDropout = kDrops;
  static constexpr int kMostThreads = (kWidest ? kWidestNorm : kWidestRoomyNorm) / kRun;
  static constexpr int kRows = kWidest ? kBand / 2 : kBand;
};

struct Shape {
  int rows;
  int cols;
  int strip_rows;
  NormKind kind;
  float eps;
  float output_scale;
  float gamma_offset;
  DropoutMask branch_dropout;
  DropoutMask output_dropout;
};

// Sums a band's values over the block; every thread gets the results. Two buffers take turns, so one
// barrier a call is enough.
template <int kCount>
class RowSums {
 public:
  __device__ void operator()(float (&values)[kCount]) {
    constexpr int kLanes = kWarp / kCount;  // that end up with the same value
    __shared__ float buffers[2][kWarp * kCount];
    static_assert(sizeof buffers <= NormTiling::kStaticBytes);
    float* buffer = buffers[turn_ ^= 1];
    const int lane = threadIdx.x % kWarp;
    scatter_sums<kLanes>(values);
    const float own = warp_sum<kLanes>(values[0]);
    if (lane % kLanes == 0) buffer[threadIdx.x / kLanes] = own;
    __syncthreads();
    // Lane i now collects value i % kCount.
    float sum = 0;
#pragma unroll 1
    for (int i = lane; i < blockDim.x / kLanes; i += kWarp) sum += buffer[i];
#pragma unroll
    for (int distance = kCount; distance < kWarp; distance *= 2)
      sum += __shfl_xor_sync(kWholeWarp, sum, distance);
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] = __shfl_sync(kWholeWarp, sum, i);
  }

 private:
  int turn_ = 0;
};

// A strip's FP8 codes on their way to the transposed form: a word for each band and column.
struct StripStage {
  __device__ static uint32_t* words() {
    extern __shared__ __align__(16) uint32_t strip_words[];
    return strip_words;
  }

  __device__ static uint4* own_words(int row) {
    return reinterpret_cast<uint4*>(words() + row / kBand * NormTiling::pitch(blockDim.x) +
                                    threadIdx.x * kRun);
  }

  // The upper half of a band waits in the band's own words.
  __device__ static void put(int row, const uint2 (&codes)[kBand / 2]) {
    uint4& upper = *own_words(row);
    if (row % kBand != 0) {
      const uint2 band[] = {{upper.x, upper.y}, {upper.z, upper.w}, codes[0], codes[1]};
      return put(row, band);
    }
    upper = {codes[0].x, codes[0].y, codes[1].x, codes[1].y};
  }

  __device__ static void put(int row, const uint2 (&codes)[kBand]) {
    uint4* target = own_words(row);
    target[0] = transpose_bytes(codes[0].x, codes[1].x, codes[2].x, codes[3].x);
    target[1] = transpose_bytes(codes[0].y, codes[1].y, codes[2].y, codes[3].y);
  }

  __device__ static void flush(const View& columns, const Shape& shape, int top) {
    __syncthreads();
    const int pieces = shape.strip_rows / 16;
    const int piece = threadIdx.x % pieces;
    const int step = NormTiling::pitch(blockDim.x);
    const uint32_t* source = words() + piece * 4 * step;
    if (top + piece * 16 < columns.cols) {
#pragma unroll 4
      for (int col = threadIdx.x / pieces; col < shape.cols; col += blockDim.x / pieces) {
        *reinterpret_cast<uint4*>(columns.at<uint8_t>(col, top + piece * 16)) = {
            source[col], source[step + col], source[2 * step + col], source[3 * step + col]};
      }
    }
    __syncthreads();
  }
};

// Asks for the next rows while these are summed, which costs no registers. One lane serves 128 bytes.
template <int kRows>
__device__ void prefetch_rows(const View& view, int top, int rows, int col) {
  const int row = top + threadIdx.x % 8;
  if (view && is_16_bit(view.dtype) && threadIdx.x % 8 < kRows && row >= 0 && row < rows) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(view.at<uint16_t>(row, col)));
  }
}

template <typename Access>
__device__ void load_gamma(const View& view, const Shape& shape, int col, Values& gamma) {
  load_vector<Access>(view, col, gamma, 1);
#pragma unroll
  for (float& value : gamma) value += shape.gamma_offset;
}

struct ForwardArgs {
  Shape shape;
  View stream, branch, bias, gamma, beta, sum;
  float2* stats;
  Sink y;
};

template <typename V>
__global__ void __launch_bounds__(V::kMostThreads, 1)
    add_norm_kernel(const __grid_constant__ ForwardArgs args) {
  using Access = typename V::Access;
  constexpr int kRows = V::kRows;
  const Shape& shape = args.shape;
  const bool inside = threadIdx.x * kRun < shape.cols;
  const int col = inside ? threadIdx.x * kRun : 0;
  const auto counts = [&](int i) { return inside && (Access::kApproximate || col + i < shape.cols); };
  Values bias, gamma, beta;
  load_vector<Access>(args.bias, col, bias);
  load_gamma<Access>(args.gamma, args.shape, col, gamma);
  load_vector<Access>(args.beta, col, beta);
  SinkWriter<Access> writer(args.y);
  RowSums<kRows> row_sums;

  const int first = block_from_last() * shape.strip_rows;
  for (int top = first; top < first + shape.strip_rows; top += kRows) {
    typename Access::Raw streams[kRows] = {};
    typename Access::Raw branches[kRows] = {};
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const int row = min(top + r, shape.rows - 1);
      if (args.stream) streams[r] = Access::template load<Reuse::late>(args.stream, row, col);
      if (args.branch) branches[r] = Access::template load<Reuse::late>(args.branch, row, col);
    }
    const int end = min(first + shape.strip_rows, shape.rows);
    prefetch_rows<kRows>(args.stream, top + kRows, end, col);
    prefetch_rows<kRows>(args.branch, top + kRows, end, col);

    Values x[kRows];
    float means[kRows] = {};
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      Access::unpack(streams[r], x[r]);
      if (args.branch && inside && top + r < shape.rows) {
        Values branch;
        Access::unpack(branches[r], branch);
#pragma unroll
        for (int i = 0; i < kRun; ++i) branch[i] += bias[i];
        if (V::kDropout) apply_dropout(shape.branch_dropout, top + r, col, branch);
#pragma unroll
        for (int i = 0; i < kRun; ++i) x[r][i] += branch[i];
        Access::template store<Reuse::late>(args.sum, top + r, col, x[r]);
      }
#pragma unroll
      for (int i = 0; i < kRun; ++i) means[r] += counts(i) && shape.kind == NormKind::layer ? x[r][i] : 0;
    }
    if (shape.kind == NormKind::layer) row_sums(means);
    const float per_column = 1.0F / shape.cols;
    float squares[kRows] = {};
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      means[r] *= per_column;
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        x[r][i] = counts(i) ? x[r][i] - means[r] : 0;
        squares[r] += x[r][i] * x[r][i];
      }
    }
    row_sums(squares);

    uint2 codes[kRows] = {};
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      if (!inside || top + r >= shape.rows) continue;
      const float inverse = shape.kind == NormKind::none ? 1 : rsqrtf(squares[r] * per_column + shape.eps);
      if (threadIdx.x == 0) args.stats[top + r] = {means[r], inverse};
#pragma unroll
      for (int i = 0; i < kRun; ++i) x[r][i] = (x[r][i] * inverse * gamma[i] + beta[i]) * shape.output_scale;
      if (V::kDropout) apply_dropout(shape.output_dropout, top + r, col, x[r]);
      codes[r] = writer.write(top + r, col, x[r]);
    }
    if (args.y.columns) StripStage::put(top - first, codes);
  }
  writer.finish();
  if (args.y.columns) StripStage::flush(args.y.columns, shape, first);
}

struct BackwardArgs {
  Shape shape;
  View dy, dresidual, sum, gamma, dsum;
  bool residual_is_y;
  const float2* stats;
  Sink dbranch;
  float* partials;  // [3, blocks, D]: for gamma, beta and the branch's bias
  bool wanted[3];   // of those
};

template <typename V>
__global__ void __launch_bounds__(V::kMostThreads, 1)
    add_norm_grad_kernel(const __grid_constant__ BackwardArgs args) {
  using Access = typename V::Access;
  constexpr int kRows = V::kRows;
  const Shape& shape = args.shape;
  const bool inside = threadIdx.x * kRun < shape.cols;
  const int col = inside ? threadIdx.x * kRun : 0;
  Values gamma;
  load_gamma<Access>(args.gamma, args.shape, col, gamma);
  SinkWriter<Access> writer(args.dbranch);
  RowSums<2 * kRows> row_sums;
  Values column_sums[3] = {};

  // From the last strip to the first, for the reason given at block_from_last.
  const int leap = static_cast<int>(gridDim.x) * shape.strip_rows;
  const int last_strip = (shape.rows - 1) / shape.strip_rows;
  for (int first = (last_strip - static_cast<int>(blockIdx.x)) * shape.strip_rows; first >= 0;
       first -= leap) {
    for (int top = first; top < first + shape.strip_rows; top += kRows) {
      typename Access::Raw dys[kRows], sums[kRows], dresiduals[kRows] = {};
      float2 stats[kRows];
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        const int row = min(top + r, shape.rows - 1);
        dys[r] = Access::template load<Reuse::late>(args.dy, row, col);
        sums[r] = Access::template load<Reuse::late>(args.sum, row, col);
        if (args.dresidual) dresiduals[r] = Access::template load<Reuse::late>(args.dresidual, row, col);
        stats[r] = args.stats[row];
      }
      const int next = top + kRows < first + shape.strip_rows ? top + kRows : first - leap;
      prefetch_rows<kRows>(args.dy, next, shape.rows, col);
      prefetch_rows<kRows>(args.sum, next, shape.rows, col);
      prefetch_rows<kRows>(args.dresidual, next, shape.rows, col);

      // The gradient of the norm's output, and its normalised input. They are unpacked twice, which is
      // cheaper than the registers to keep them.
      const auto unpack = [&](int r, Values& grad, Values& unit) {
        Access::unpack(dys[r], grad);
        if (args.residual_is_y) {
          Access::unpack(dresiduals[r], unit);
#pragma unroll
          for (int i = 0; i < kRun; ++i) grad[i] += unit[i];
        }
        if (V::kDropout) apply_dropout(shape.output_dropout, top + r, col, grad);
        Access::unpack(sums[r], unit);
#pragma unroll
        for (int i = 0; i < kRun; ++i) unit[i] = (unit[i] - stats[r].x) * stats[r].y;
      };

      float dots[2 * kRows] = {};
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        if (!inside || top + r >= shape.rows) continue;
        Values grad, unit;
        unpack(r, grad, unit);
#pragma unroll
        for (int i = 0; i < kRun; ++i) {
          column_sums[0][i] += grad[i] * unit[i];
          column_sums[1][i] += grad[i];
          dots[2 * r] += grad[i] * gamma[i];
          dots[2 * r + 1] += grad[i] * gamma[i] * unit[i];
        }
      }
      row_sums(dots);

      uint2 codes[kRows] = {};
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        if (!inside || top + r >= shape.rows) continue;
        const float per_column = 1.0F / shape.cols;
        const float shift = shape.kind == NormKind::layer ? dots[2 * r] * per_column : 0;
        const float along = shape.kind == NormKind::none ? 0 : dots[2 * r + 1] * per_column;
        const float scale = stats[r].y * shape.output_scale;
        Values grad, unit, skip = {};
        unpack(r, grad, unit);
        if (!args.residual_is_y) Access::unpack(dresiduals[r], skip);
#pragma unroll
        for (int i = 0; i < kRun; ++i)
          unit[i] = grad[i] = (grad[i] * gamma[i] - shift - along * unit[i]) * scale + skip[i];
        if (args.dsum) Access::template store<Reuse::late>(args.dsum, top + r, col, unit);
        if (V::kDropout) apply_dropout(shape.branch_dropout, top + r, col, grad);
#pragma unroll
        for (int i = 0; i < kRun; ++i) column_sums[2][i] += grad[i];
        codes[r] = writer.write(top + r, col, grad);
      }
      if (args.dbranch.columns) StripStage::put(top - first, codes);
    }
    if (args.dbranch.columns) StripStage::flush(args.dbranch.columns, shape, first);
  }
  writer.finish();

#pragma unroll
  for (int which = 0; which < 3; ++which) {
    if (!inside || !args.wanted[which]) continue;
    Values& sums = column_sums[which];
#pragma unroll
    for (float& sum : sums) sum *= which < 2 ? shape.output_scale : 1;
    float* partials = args.partials + (int64_t{which} * gridDim.x + blockIdx.x) * shape.cols + col;
    if constexpr (Access::kApproximate) {
      reinterpret_cast<float4*>(partials)[0] = {sums[0], sums[1], sums[2], sums[3]};
      reinterpret_cast<float4*>(partials)[1] = {sums[4], sums[5], sums[6], sums[7]};
    } else {
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        if (col + i < shape.cols) partials[i] = sums[i];
      }
    }
  }
}

struct Geometry : NormTiling {
  Shape shape;
  int strips;
  int most_shared_bytes;
  CastOut written;  // by the norm's own kernel

  Geometry(const Launch& launch, const NormSettings& norm, const Tensor& x, const CastOut& out)
      : NormTiling(tile_norm(x.cols, out, launch.target.card,
                             ceil_div(x.rows, 32) >= launch.multiprocessors * 3 / 4)),
        most_shared_bytes(std::min<int>(160 << 10, launch.target.card.shared_bytes() - kStaticBytes)),
        written(out) {
    shape = {static_cast<int>(x.rows),
             static_cast<int>(x.cols),
             strip_rows,
             norm.kind,
             norm.eps,
             norm.output_scale,
             norm.gamma_offset,
             norm.branch_dropout.mask(),
             norm.output_dropout.mask()};
    strips = static_cast<int>(ceil_div(x.rows, strip_rows));
    if (!transposes_apart) return;
    written.columns = {};
    if (out.rows) return;
    written.rows = {launch.scratch.data + launch.scratch.cols - x.size(), out.columns.dtype, x.rows, x.cols,
                    x.cols};
  }

  void finish(const Launch& launch, const CastOut& out) const {
    if (transposes_apart) run(launch, Transpose{written.rows, out.columns});
  }

  // Calls `launch` with the kernel that `pick(variant)` gives for these views.
  template <typename Pick, typename LaunchKernel>
  void with_kernel(Kernel choice, std::initializer_list<View> views, Pick pick, LaunchKernel launch) const {
    const auto prepare = [&](auto* kernel) {
      check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most_shared_bytes),
            "cudaFuncSetAttribute");
      launch(kernel);
    };
    const auto loose = [&] { prepare(pick(Variant<Loose, true, true>{})); };
    if (choice == Kernel::loose_norm) return loose();
    with_access(views, [&]<typename Access>(Access) {
      if constexpr (Access::kApproximate) {
        const auto packed = [&]<bool kWidest>() {
          shape.branch_dropout.batch || shape.output_dropout.batch
              ? prepare(pick(Variant<Access, true, kWidest>{}))
              : prepare(pick(Variant<Access, false, kWidest>{}));
        };
        shape.cols > kWidestRoomyNorm ? packed.template operator()<true>()
                                      : packed.template operator()<false>();
      } else {
        loose();
      }
    });
  }
};

}  // namespace

void run(const Launch& launch, const AddNorm& op) {
  const Tensor& x = op.branch ? op.branch : op.stream;
  const Geometry geometry(launch, op.norm, x, op.y);
  const ForwardArgs args{geometry.shape,        op.stream, op.branch, op.bias,
                         op.norm.gamma,         op.beta,   op.sum,    op.stats.as<float2>(),
                         Sink(geometry.written)};
  geometry.with_kernel(
      choose(op, launch.target).kernel, {x, op.stream, op.bias, op.norm.gamma, op.beta, op.sum, op.y.wide},
      []<typename V>(V) { return add_norm_kernel<V>; },
      [&](auto* kernel) {
        kernel<<<geometry.strips, geometry.threads, geometry.shared_bytes, launch.stream>>>(args);
      });
  geometry.finish(launch, op.y);
}

void run(const Launch& launch, const AddNormGrad& op) {
  const Geometry geometry(launch, op.norm, op.sum, op.dbranch);
  const Tensor dsum = op.dsum.data == op.dbranch.wide.data ? Tensor{} : op.dsum;
  const BackwardArgs args{geometry.shape,
                          op.dy,
                          op.dresidual,
                          op.sum,
                          op.norm.gamma,
                          dsum,
                          op.dresidual && op.residual_is_y,
                          op.stats.as<float2>(),
                          Sink(geometry.written),
                          launch.scratch.as<float>(),
                          {bool{op.dgamma}, bool{op.dbeta}, bool{op.dbranch.column_sums}}};
  geometry.with_kernel(
      choose(op, launch.target).kernel,
      {op.dy, op.dresidual, op.sum, op.norm.gamma, op.dsum, op.dbranch.wide},
      []<typename V>(V) { return add_norm_grad_kernel<V>; },
      [&](auto* kernel) {
        // As many blocks as run at once, trimmed so that all take the same number of strips.
        int resident = 0;
        check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, kernel, geometry.threads,
                                                            geometry.shared_bytes),
              "cudaOccupancyMaxActiveBlocksPerMultiprocessor");
        const int64_t most = std::clamp<int64_t>(resident * launch.multiprocessors, 1, kMostNormGroups);
        const int blocks = static_cast<int>(ceil_div(geometry.strips, ceil_div(geometry.strips, most)));
        kernel<<<blocks, geometry.threads, geometry.shared_bytes, launch.stream>>>(args);
        add_partial_sums(launch,
                         {args.partials,
                          blocks,
                          geometry.shape.cols,
                          {op.dgamma.as<float>(), op.dbeta.as<float>(), op.dbranch.column_sums.as<float>()}});
      });
  geometry.finish(launch, op.dbranch);
}

}  // namespace quaver::cuda
