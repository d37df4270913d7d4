#include "kernels/cuda/ops.h"
#include "kernels/cuda/tiles.cuh"

// One launch updates many parameters, so that small ones do not leave the GPU idle.
namespace quaver::cuda {
namespace {

// A run of any stored type, loaded without conversion so that several loads are in flight at once.
struct StoredRun {
  uint4 low;
  uint4 high;

  __device__ static StoredRun load(const View& view, int row, int col) {
    if (view.packed && is_16_bit(view.dtype)) return {Packed<DType::f16>::load(view, row, col)};
    if (view.dtype == DType::e4m3) {
      const uint2 codes = *reinterpret_cast<const uint2*>(view.at<uint8_t>(row, col));
      return {{codes.x, codes.y}};
    }
    const Loose::Raw raw = Loose::load(view, row, col);
    const auto bits = [&](int i) { return __float_as_uint(raw.values[i]); };
    return {{bits(0), bits(1), bits(2), bits(3)}, {bits(4), bits(5), bits(6), bits(7)}};
  }

  __device__ void unpack(const View& view, Values& values) const {
    if (view.packed && view.dtype == DType::bf16) return Packed<DType::bf16>::unpack(low, values);
    if (view.packed && view.dtype == DType::f16) return Packed<DType::f16>::unpack(low, values);
    if (view.dtype == DType::e4m3) {
      const auto halves = [](uint32_t two_codes) {
        asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(two_codes) : "h"(static_cast<uint16_t>(two_codes)));
        return two_codes;
      };
      return Packed<DType::f16>::unpack(
          {halves(low.x), halves(low.x >> 16), halves(low.y), halves(low.y >> 16)}, values);
    }
    const uint32_t words[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
    for (int i = 0; i < kRun; ++i) values[i] = __uint_as_float(words[i]);
  }

  __device__ static void store(const View& view, int row, int col, Values& v) {
    if (view.packed && view.dtype == DType::bf16) return Packed<DType::bf16>::store(view, row, col, v);
    if (view.packed && view.dtype == DType::f16) return Packed<DType::f16>::store(view, row, col, v);
    if (view.dtype != DType::e4m3) return Loose::store(view, row, col, v);
    *reinterpret_cast<uint2*>(view.at<uint8_t>(row, col)) = {encode_four<false>(v[0], v[1], v[2], v[3]),
                                                             encode_four<false>(v[4], v[5], v[6], v[7])};
  }
};

struct Update : ProducerBase<Loose> {
  static constexpr bool kColumnSums = false;
  static constexpr int kRowsInFlight = 1;
  struct Loaded {
    StoredRun weight, grad, first_moment, second_moment;
  };
  View weight, grad, first_moment, second_moment;
  const StepState* state;
  MomentScales* scales;
  AdamRules rules;
  uint64_t rounding_key;
  TileTarget target;

  __device__ Loaded load(int row, int col) const {
    return {StoredRun::load(weight, row, col), StoredRun::load(grad, row, col),
            StoredRun::load(first_moment, row, col), StoredRun::load(second_moment, row, col)};
  }

  __device__ void compute(NoConstants, const Loaded& loaded, int row, int col, Values (&out)[1]) const {
    Values& w = out[0];
    Values g, m, v, zeros = {};
    loaded.weight.unpack(weight, w);
    loaded.grad.unpack(grad, g);
    loaded.first_moment.unpack(first_moment, m);
    loaded.second_moment.unpack(second_moment, v);
    const StepState step = *state;
    if (step.skipped != 0) return StoredRun::store(grad, row, col, zeros);
    if (weight.dtype == DType::f32 && scales == nullptr) {
#pragma unroll
      for (int i = 0; i < kRun; ++i) adam_update(rules, step, g[i], w[i], m[i], v[i]);
    } else {
      const RandomBits noise = rounding_noise(rounding_key, step.step, row, col / kRun);
      const MomentScales factors = scales != nullptr ? *scales : MomentScales{};
      const StoredTypes types{weight.dtype, first_moment.dtype, second_moment.dtype};
#pragma unroll
      for (int i = 0; i < kRun; ++i)
        narrow_adam_update(rules, step, factors, types, noise.half_word(i), g[i], w[i], m[i], v[i]);
    }
    StoredRun::store(grad, row, col, zeros);
    StoredRun::store(first_moment, row, col, m);
    StoredRun::store(second_moment, row, col, v);
    StoredRun::store(weight, row, col, w);
  }
};

// As many as fit in a kernel's 32 KB of arguments.
struct Updates {
  static constexpr int kMost = 96;
  Update updates[kMost];
  int first_tile[kMost + 1];
  int count;
};

__global__ void advance_scales_kernel(const __grid_constant__ Updates all) {
  const Update& update = all.updates[threadIdx.x];
  if (update.scales != nullptr) advance_moment_scales(*update.scales, update.rules, *update.state);
}

__global__ void __launch_bounds__(kTileThreads, 2) adamw_kernel(const __grid_constant__ Updates all) {
  int index = 0;
  for (int step = 64; step > 0; step /= 2) {
    if (index + step < all.count && all.first_tile[index + step] <= blockIdx.x) index += step;
  }
  const Update& update = all.updates[index];
  produce_tile(update, update.target, blockIdx.x - all.first_tile[index]);
}

}  // namespace

void run(const Launch& launch, const AdamW& op) {
  for (std::size_t first = 0; first < op.updates.size(); first += Updates::kMost) {
    Updates all{};
    bool scaled = false;
    for (; all.count < Updates::kMost && first + all.count < op.updates.size(); ++all.count) {
      const WeightUpdate& one = op.updates[first + all.count];
      const TileTarget target(launch, one.compute, one.weight.rows, one.weight.cols);
      all.updates[all.count] = {{},
                                one.weight,
                                one.grad,
                                one.first_moment,
                                one.second_moment,
                                op.state.as<StepState>(),
                                one.moment_scales.as<MomentScales>(),
                                one.rules,
                                one.rounding_key,
                                target};
      all.first_tile[all.count + 1] = all.first_tile[all.count] + target.tiles();
      scaled = scaled || one.moment_scales;
    }
    if (scaled) advance_scales_kernel<<<1, all.count, 0, launch.stream>>>(all);
    adamw_kernel<<<all.first_tile[all.count], kTileThreads, 0, launch.stream>>>(all);
  }
}

}  // namespace quaver::cuda
