#include <algorithm>
#include <vector>

#include "kernels/cuda/ops.h"
#include "kernels/cuda/optim/stored_run.cuh"
#include "kernels/cuda/optim/tile_batch.cuh"

namespace quaver::cuda {
namespace {

// One parameter's arguments.
struct Update {
  View weight, grad, first_moment, second_moment;
  const StepState* state;
  UpdateMetas metas;
  AdamRules rules;
  uint64_t rounding_key;
  int32_t first_row;
  TileTarget target;
};

// For state of any types, which it tells apart at run time.
struct AnyUpdater : ProducerBase<Loose> {
  static constexpr bool kColumnSums = false;
  static constexpr int kRowsInFlight = 1;
  struct Loaded {
    StoredRun weight, grad, first_moment, second_moment;
  };
  const Update& update;

  __device__ Loaded load(int row, int col) const {
    return {StoredRun::load(update.weight, row, col), StoredRun::load(update.grad, row, col),
            StoredRun::load(update.first_moment, row, col), StoredRun::load(update.second_moment, row, col)};
  }

  __device__ void clear_gradient(int row, int col) const {
    Values zeros = {};
    StoredRun::store(update.grad, row, col, zeros);
  }

  __device__ void compute(NoConstants, const Loaded& loaded, int row, int col, Values (&out)[1]) const {
    Values& w = out[0];
    Values g, m, v;
    loaded.weight.unpack(update.weight, w);
    loaded.grad.unpack(update.grad, g);
    loaded.first_moment.unpack(update.first_moment, m);
    loaded.second_moment.unpack(update.second_moment, v);
    const StepState step = *update.state;
    if (step.skipped != 0) return clear_gradient(row, col);
    if (update.weight.dtype == DType::f32 && !update.metas.scaled()) {
#pragma unroll
      for (int i = 0; i < kRun; ++i) adam_update(update.rules, step, g[i], w[i], m[i], v[i]);
    } else {
      const RandomBits noise =
          rounding_noise(update.rounding_key, step.step, update.first_row + row, col / kRun);
      const UpdateFactors factors = update.metas.factors();
      const StoredTypes types{update.weight.dtype, update.first_moment.dtype, update.second_moment.dtype};
#pragma unroll
      for (int i = 0; i < kRun; ++i)
        narrow_adam_update(update.rules, step, factors, types, noise.half_word(i), g[i], w[i], m[i], v[i]);
    }
    clear_gradient(row, col);
    StoredRun::store(update.first_moment, row, col, m);
    StoredRun::store(update.second_moment, row, col, v);
    StoredRun::store(update.weight, row, col, w);
  }
};

// For packed state that is all FP32, as at O0. Here and below the gradient is cleared last: a store to memory
// whose load is still under way costs up to 40% of the speed.
struct FloatUpdater : ProducerBase<Packed<DType::bf16>> {
  static constexpr bool kColumnSums = false;
  static constexpr int kRowsInFlight = 1;
  struct Loaded {
    Floats::Raw weight, grad, first_moment, second_moment;
  };
  const Update& update;

  __device__ StepState column(int /*col*/) const { return *update.state; }

  __device__ Loaded load(int row, int col) const {
    return {Floats::load(update.weight, row, col), Floats::load(update.grad, row, col),
            Floats::load(update.first_moment, row, col), Floats::load(update.second_moment, row, col)};
  }

  __device__ void compute(const StepState& step, Loaded loaded, int row, int col, Values (&out)[1]) const {
    auto& [w, g, m, v] = loaded;
    if (step.skipped == 0) {
#pragma unroll
      for (int i = 0; i < kRun; ++i)
        adam_update(update.rules, step, g.values[i], w.values[i], m.values[i], v.values[i]);
      Floats::store(update.first_moment, row, col, m.values);
      Floats::store(update.second_moment, row, col, v.values);
      Floats::store(update.weight, row, col, w.values);
    }
    Floats::store(update.grad, row, col, {});
    Loose::unpack(w, out[0]);
  }
};

// round_stochastically's result for a finite value, without its floor and its conversion of the noise, which
// run at an eighth of the rate. That result is the first multiple of the last place at or above value - noise
// * last place, and adding a number whose own last place is the same, rounding upwards, finds it. `noise` is
// bits 7 to 22 of `noise_field`.
template <int kMantissa, int kLeastExponent>
__device__ float round_by_adding(float value, uint32_t noise_field) {
  constexpr float kPlace = 1.0F / (1 << kMantissa);
  constexpr float kAnchor = 1.5F * (1 << (23 - kMantissa));
  const float power =
      __uint_as_float(max(__float_as_uint(value) & kInfinityBits, uint32_t{127 + kLeastExponent} << 23));
  const float places =
      __uint_as_float((noise_field & 0x7FFF80) | uint32_t{127 - kMantissa} << 23);  // 1 + noise
  const float lowered = __fmaf_ru(-places, power, value);
  return __fmaf_rn(-kAnchor, power, __fmaf_ru(kAnchor + kPlace, power, lowered));
}

// For the packed state of O2 and O3, with types fixed at compile time. It follows narrow_adam_update, but its
// root and quotient may be off by two last places of FP32, far below FP16's.
struct NarrowUpdater : ProducerBase<Packed<DType::bf16>> {
  using GradAccess = Packed<DType::bf16>;
  using Halves = Packed<DType::f16>;
  static constexpr bool kColumnSums = false;
  struct Loaded {
    Halves::Raw weight, second_moment;
    GradAccess::Raw grad;
    Codes::Raw first_moment;
  };
  struct Constants {
    UpdateFactors factors;
    float lr, grad_multiplier, first_correction, second_correction;
    int32_t step, skipped;
  };
  const Update& update;

  __device__ Constants column(int /*col*/) const {
    const StepState& state = *update.state;
    return {update.metas.factors(), state.lr * update.rules.rate, state.grad_multiplier,
            state.first_correction, state.second_correction,      state.step,
            state.skipped};
  }

  __device__ Loaded load(int row, int col) const {
    return {Halves::load(update.weight, row, col), Halves::load(update.second_moment, row, col),
            GradAccess::load(update.grad, row, col), Codes::load(update.first_moment, row, col)};
  }

  __device__ void compute(const Constants& step, const Loaded& loaded, int row, int col,
                          Values (&out)[1]) const {
    Values& w = out[0];
    Values g, m, v, zeros = {};
    Halves::unpack(loaded.weight, w);
    if (step.skipped != 0) return GradAccess::store(update.grad, row, col, zeros);
    GradAccess::unpack(loaded.grad, g);
    Codes::unpack(loaded.first_moment, m);
    Halves::unpack(loaded.second_moment, v);
    const RandomBits noise =
        rounding_noise(update.rounding_key, step.step, update.first_row + row, col / kRun);
    const AdamRules& rules = update.rules;
    const UpdateFactors& factors = step.factors;
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      const float grad = g[i] * factors.grad * step.grad_multiplier;
      const float first = rules.beta1 * (m[i] * factors.first_decode) + (1 - rules.beta1) * grad;
      const float second = rules.beta2 * (v[i] * factors.second_decode) + (1 - rules.beta2) * grad * grad;
      float root;
      asm("sqrt.approx.f32 %0, %1;" : "=f"(root) : "f"(second * step.second_correction));
      const float direction = __fdividef(first * step.first_correction, root + rules.eps);
      // With the 16 bits twice in a word, turning the word turns them.
      const uint32_t twice = __byte_perm(noise.word[i / 2], 0, i % 2 == 0 ? 0x1010 : 0x3232);
      const auto turned = [&](int bits) { return __funnelshift_l(twice, twice, 7 + bits); };
      w[i] = round_by_adding<10, -14>(w[i] - step.lr * (direction + rules.weight_decay * w[i]), turned(0));
      m[i] = round_by_adding<3, -6>(first * factors.first_encode, turned(5));
      v[i] = round_by_adding<10, -14>(second * factors.second_encode, turned(10));
    }
    Codes::store(update.first_moment, row, col, m);
    Halves::store(update.second_moment, row, col, v);
    Halves::store(update.weight, row, col, w);
    GradAccess::store(update.grad, row, col, zeros);
  }
};

using Updates = TileBatch<Update>;

__global__ void begin_kernel(const __grid_constant__ Updates all) {
  const Update& update = all.items[threadIdx.x];
  update.metas.begin(update.rules, *update.state);
}

__global__ void end_kernel(const __grid_constant__ Updates all) {
  const Update& update = all.items[threadIdx.x];
  update.metas.end(*update.state);
}

template <typename Updater>
void launch_updates(const Launch& launch, const std::vector<Update>& updates) {
  for (std::size_t first = 0; first < updates.size(); first += Updates::kMost) {
    const Updates all(updates, first);
    const bool has_metas = std::any_of(all.items, all.items + all.count,
                                       [](const Update& one) { return one.metas.grad.amax != nullptr; });
    if (has_metas) begin_kernel<<<1, all.count, 0, launch.stream>>>(all);
    produce_batch<Updater>(launch, all);
    if (has_metas) end_kernel<<<1, all.count, 0, launch.stream>>>(all);
  }
}

// Whether all that it reads and writes is packed, in these types.
bool is_stored_as(const Update& update, DType weight, DType grad, DType first, DType second) {
  const auto packed = [](const View& view, DType dtype) { return view.packed && view.dtype == dtype; };
  const View& wide = update.target.sink.wide;
  return packed(update.weight, weight) && packed(update.grad, grad) && packed(update.first_moment, first) &&
         packed(update.second_moment, second) && (!wide || packed(wide, DType::bf16));
}

}  // namespace

void run(const Launch& launch, const AdamW& op) {
  using enum DType;
  std::vector<Update> any, floats, narrow;
  for (const WeightUpdate& one : op.updates) {
    const Update update{one.weight,
                        one.grad.payload,
                        one.first_moment.payload,
                        one.second_moment.payload,
                        op.state.as<StepState>(),
                        one.metas(),
                        one.rules,
                        one.rounding_key,
                        one.first_row,
                        TileTarget(launch, one.compute, one.weight.rows, one.weight.cols)};
    const bool is_plain = is_stored_as(update, f32, f32, f32, f32) && !update.metas.scaled();
    (is_plain ? floats : is_stored_as(update, f16, bf16, e4m3, f16) ? narrow : any).push_back(update);
  }
  launch_updates<AnyUpdater>(launch, any);
  launch_updates<FloatUpdater>(launch, floats);
  launch_updates<NarrowUpdater>(launch, narrow);
}

}  // namespace quaver::cuda
