#include "kernels/cuda/common/access.cuh"
#include "kernels/cuda/ops.h"

namespace quaver::cuda {
namespace {

constexpr int kThreads = 256;

struct Table {
  View view;
  const int32_t* ids = nullptr;
  int period = 1;

  Table() = default;
  explicit Table(const Lookup& lookup)
      : view(lookup.table), ids(lookup.ids.as<int32_t>()), period(static_cast<int>(lookup.period)) {}
  __device__ int row_for(int row) const { return ids != nullptr ? ids[row] : row % period; }
};

struct Tables {
  Table tables[3];
};

// The row and first column of this thread's run. The row may lie past the last.
struct Place {
  int row;
  int col;

  __device__ explicit Place(int cols) {
    const int runs = (cols + kRun - 1) / kRun;
    row = static_cast<int>(global_thread() / runs);
    col = static_cast<int>(global_thread() % runs) * kRun;
  }
};

unsigned blocks_over(int64_t rows, int64_t cols) { return blocks_for(rows * ceil_div(cols, kRun), kThreads); }

template <typename Access>
__global__ void embed_kernel(const __grid_constant__ Tables in, View out, int rows) {
  const Place at(out.cols);
  if (at.row >= rows) return;
  Values sum = {};
#pragma unroll
  for (const Table& table : in.tables) {
    if (!table.view) continue;
    Values values;
    Access::unpack(Access::load(table.view, table.row_for(at.row), at.col), values);
#pragma unroll
    for (int i = 0; i < kRun; ++i) sum[i] += values[i];
  }
  Access::store(out, at.row, at.col, sum);
}

__device__ void add_atomically(const View& table, int row, int col, Values& v) {
  float* target = table.at<float>(row, col);
#if __CUDA_ARCH__ >= 900
  if (table.packed) {
    atomicAdd(reinterpret_cast<float4*>(target), float4{v[0], v[1], v[2], v[3]});
    atomicAdd(reinterpret_cast<float4*>(target) + 1, float4{v[4], v[5], v[6], v[7]});
    return;
  }
#endif
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    if (col + i < table.cols) atomicAdd(target + i, v[i]);
  }
}

// A thread takes consecutive rows, and sums neighbours with one id itself: token types are long runs, and
// atomics on one address take turns.
constexpr int kScatterRows = 32;

template <typename Access>
__global__ void scatter_atomically_kernel(View dout, int rows, Table grad) {
  const Place at(dout.cols);
  const int end = min(rows, (at.row + 1) * kScatterRows);
  Values sum = {};
  for (int row = at.row * kScatterRows; row < end; ++row) {
    Values values;
    Access::unpack(Access::load(dout, row, at.col), values);
#pragma unroll
    for (int i = 0; i < kRun; ++i) sum[i] += values[i];
    if (row + 1 < end && grad.ids[row + 1] == grad.ids[row]) continue;
    add_atomically(grad.view, grad.ids[row], at.col, sum);
#pragma unroll
    for (float& value : sum) value = 0;
  }
}

// For a table read in order: a thread adds up every `period`-th row, from its own.
template <typename Access>
__global__ void sum_periods_kernel(View dout, int rows, Table grad) {
  const Place at(dout.cols);
  if (at.row >= grad.period) return;
  Values sum;
  Loose::unpack(Loose::load(grad.view, at.row, at.col), sum);
#pragma unroll 8
  for (int row = at.row; row < rows; row += grad.period) {
    Values values;
    Access::unpack(Access::load(dout, row, at.col), values);
#pragma unroll
    for (int i = 0; i < kRun; ++i) sum[i] += values[i];
  }
  Loose::store(grad.view, at.row, at.col, sum);
}

// A warp owns 32 columns of the table rows whose id is blockIdx.y modulo gridDim.y. It scans all ids, and
// adds the rows that are its own in order, so the sums repeat exactly.
__global__ void scatter_in_order_kernel(View dout, int rows, Table grad) {
  const int col = static_cast<int>(global_thread());
  const int lane = threadIdx.x % kWarp;
  for (int first = 0; first < rows; first += kWarp) {
    const int id = first + lane < rows ? grad.ids[first + lane] : -1;
    for (unsigned own = __ballot_sync(kWholeWarp, id >= 0 && id % gridDim.y == blockIdx.y); own != 0;
         own &= own - 1) {
      const int source = __ffs(own) - 1;
      const int target = __shfl_sync(kWholeWarp, id, source);
      if (col < dout.cols) *grad.view.at<float>(target, col) += dout.get(first + source, col);
    }
  }
}

}  // namespace

void run(const Launch& launch, const Embed& op) {
  const Tables in{{Table(op.lookups[0]), Table(op.lookups[1]), Table(op.lookups[2])}};
  with_access({op.out, in.tables[0].view, in.tables[1].view, in.tables[2].view},
              [&]<typename Access>(Access) {
                embed_kernel<Access><<<blocks_over(op.out.rows, op.out.cols), kThreads, 0, launch.stream>>>(
                    in, op.out, static_cast<int>(op.out.rows));
              });
}

void run(const Launch& launch, const EmbedGrad& op) {
  const Table grad(op.grad);
  const auto rows = static_cast<int>(op.dout.rows);
  if (op.grad.ids && launch.target.deterministic) {
    constexpr unsigned kOwners = 256;
    scatter_in_order_kernel<<<dim3(blocks_for(op.dout.cols, kThreads), kOwners), kThreads, 0,
                              launch.stream>>>(op.dout, rows, grad);
    return;
  }
  with_access({op.dout}, [&]<typename Access>(Access) {
    const auto kernel = op.grad.ids ? scatter_atomically_kernel<Access> : sum_periods_kernel<Access>;
    kernel<<<blocks_over(op.grad.ids ? ceil_div(rows, kScatterRows) : grad.period, op.dout.cols), kThreads, 0,
             launch.stream>>>(op.dout, rows, grad);
  });
}

}  // namespace quaver::cuda
