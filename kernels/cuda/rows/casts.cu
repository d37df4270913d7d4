#include "kernels/cuda/common/block_tiles.cuh"
#include "kernels/cuda/ops.h"

namespace quaver::cuda {
namespace {

constexpr int kThreads = 256;

template <typename Access, typename Source = Access>
struct CastProducer : ProducerBase<Access> {
  static constexpr bool kOftenLean = true;
  static constexpr int kResidentBlocks = 4;
  using Loaded = typename Source::Raw;
  View x;

  __device__ Loaded load(int row, int col) const { return Source::load(x, row, col); }
  __device__ void compute(auto, const Loaded& loaded, int, int, Values (&out)[1]) const {
    Source::unpack(loaded, out[0]);
  }
};

struct BlendProducer : ProducerBase<Loose> {
  static constexpr bool kColumnSums = false;
  static constexpr int kResidentBlocks = 2;
  struct Loaded {
    Loose::Raw x, into;
  };
  View x, into;
  float share;

  __device__ Loaded load(int row, int col) const {
    return {Loose::load(x, row, col), share == 1 ? Loose::Raw{} : Loose::load(into, row, col)};
  }
  __device__ void compute(NoConstants, const Loaded& loaded, int, int, Values (&out)[1]) const {
#pragma unroll
    for (int i = 0; i < kRun; ++i)
      out[0][i] = loaded.into.values[i] + share * (loaded.x.values[i] - loaded.into.values[i]);
  }
};

__global__ void initialize_kernel(View out, int64_t size, float mean, float deviation, uint64_t key,
                                  int64_t first_row, int64_t first_col) {
  const int64_t index = global_thread();
  if (index >= size) return;
  const int64_t row = index / out.cols;
  const int col = static_cast<int>(index % out.cols);
  out.set(row, col,
          __fadd_rn(mean, __fmul_rn(deviation, random_normal(key, first_row + row, first_col + col))));
}

__global__ void repeat_row_kernel(View values, View out, int64_t size) {
  const int64_t index = global_thread();
  if (index >= size) return;
  const int col = static_cast<int>(index % out.cols);
  out.set(index / out.cols, col, values.get(0, col));
}

// A warp takes a row at a time.
template <typename Access>
__global__ void amax_kernel(View x, int64_t rows, ScaleSlot* slot) {
  float amax = 0;
  for (int64_t row = global_thread() / kWarp; row < rows; row += gridDim.x * kThreads / kWarp) {
#pragma unroll 4
    for (int col = threadIdx.x % kWarp * kRun; col < x.cols; col += kWarp * kRun) {
      Values values;
      Access::unpack(Access::load(x, row, col), values);
#pragma unroll
      for (const float value : values) amax = max_or_nan(amax, fabsf(value));
    }
  }
  raise_amax(&slot->amax, amax);
}

__global__ void measured_scale_kernel(ScaleSlot* slot, ScaleSlot* watcher, DType dtype, ScaleRule rule,
                                      int margin) {
  if (watcher != nullptr) watcher->amax = fmaxf(watcher->amax, slot->amax);
  set_scale(*slot, measured_scale(slot->amax, dtype, rule, margin));
}

// A warp takes one tensor.
__global__ void update_scales_kernel(ScaleSlot* slots, const float* largest, View history,
                                     const StepState* state, AmaxRule amax_rule, ScaleRule scale_rule,
                                     int margin, int interval) {
  ScaleSlot& slot = slots[blockIdx.x];
  const int lane = threadIdx.x;
  const float newest = __shfl_sync(kWholeWarp, lane == 0 ? take_amax(slot, largest[blockIdx.x]) : 0.0F, 0);
  if (!history || state->skipped != 0 || newest == 0) return;

  // Each entry moves one place down, the oldest leaves, and the newest joins at the end.
  float* window = history.at<float>(blockIdx.x, 0);
  uint32_t least = amax_bits(newest);
  uint32_t most = least;
  for (int first = 1; first < history.cols; first += kWarp) {
    const int index = first + lane;
    const float entry = index < history.cols ? window[index] : newest;
    const float next = index + 1 < history.cols ? window[index + 1] : newest;
    least = min(least, amax_bits(entry));
    most = max(most, amax_bits(entry));
    __syncwarp();
    if (index < history.cols) window[index] = next;
  }
  least = __reduce_min_sync(kWholeWarp, least);
  most = __reduce_max_sync(kWholeWarp, most);
  const float amax = amax_rule == AmaxRule::most_recent
                         ? newest
                         : __uint_as_float(amax_rule == AmaxRule::max ? most : least);
  if (lane == 0 && state->updates % interval == 0 && usable_amax(amax)) {
    set_scale(slot, scale_for(amax, largest[blockIdx.x], scale_rule, margin));
  }
}

}  // namespace

void run(const Launch& launch, const Zero& op) {
  check(cudaMemsetAsync(op.out.data, 0, op.out.bytes(), launch.stream), "cudaMemsetAsync");
}

void run(const Launch& launch, const Initialize& op) {
  initialize_kernel<<<blocks_for(op.out.size(), kThreads), kThreads, 0, launch.stream>>>(
      op.out, op.out.size(), op.mean, op.deviation, op.key, op.first_row, op.first_col);
}

void repeat_row(const Launch& launch, const Tensor& row, const Tensor& out) {
  repeat_row_kernel<<<blocks_for(out.size(), kThreads), kThreads, 0, launch.stream>>>(row, out, out.size());
}

void run(const Launch& launch, const Cast& op) {
  using enum DType;
  // LoRA's merge takes every BF16 weight through this in each step.
  if (op.x.dtype == bf16 && op.y.wide.dtype == f16 && View(op.x).packed && View(op.y.wide).packed)
    return produce(launch, CastProducer<Packed<f16>, Packed<bf16>>{{}, op.x}, op.y, op.x.rows, op.x.cols);
  with_access({op.x, op.y.wide}, [&]<typename Access>(Access) {
    produce(launch, CastProducer<Access>{{}, op.x}, op.y, op.x.rows, op.x.cols);
  });
}

void run(const Launch& launch, const BlockCast& op) {
  with_access({op.x}, [&]<typename Access>(Access) {
    produce_blocks(launch, CastProducer<Access>{{}, op.x}, op);
  });
}

void run(const Launch& launch, const Blend& op) {
  produce(launch, BlendProducer{{}, op.x, op.into, op.share}, {.wide = op.into}, op.x.rows, op.x.cols);
}

void run(const Launch& launch, const MeasureScale& op) {
  auto* slot = op.slot.as<ScaleSlot>();
  if (op.x) {
    // A warp takes a row, and so wants long ones. LoRA's products have 16 columns.
    constexpr int64_t kRow = kWarp * kRun;
    const bool thin = op.x.cols < kRow && op.x.contiguous() && op.x.size() % kRow == 0;
    const Tensor x = thin ? op.x.reshaped(op.x.size() / kRow, kRow) : op.x;
    const unsigned blocks =
        std::min<unsigned>(blocks_for(x.rows, kThreads / kWarp), 8 * launch.multiprocessors);
    with_access({x}, [&]<typename Access>(Access) {
      amax_kernel<Access><<<blocks, kThreads, 0, launch.stream>>>(x, x.rows, slot);
    });
  }
  measured_scale_kernel<<<1, 1, 0, launch.stream>>>(slot, op.watcher.as<ScaleSlot>(), op.dtype, op.rule,
                                                    op.margin);
}

void run(const Launch& launch, const UpdateScales& op) {
  update_scales_kernel<<<static_cast<unsigned>(op.slots.rows), kWarp, 0, launch.stream>>>(
      op.slots.as<ScaleSlot>(), op.largest.as<float>(), op.history, op.state.as<StepState>(), op.amax_rule,
      op.scale_rule, op.margin, op.interval);
}

}  // namespace quaver::cuda
