#pragma once

#include "kernels/choice/choice.h"
#include "kernels/cuda/common/gates.cuh"
#include "kernels/cuda/sm90/fused_team.cuh"

// What the fused GEMM's activations share. An epilogue has only two warps on each scheduler, beside products
// that keep the registers' ports busy, so every instruction counts: each is compiled for one kind of
// activation, and for whole tiles alone.
namespace quaver::cuda::fused {

struct ActivationInputs {
  View x;  // what the gradient reads
  View bias;
  DropoutMask dropout;
  int width;  // of the activation

  // From an Activate or an ActivateGrad.
  template <typename Op>
  explicit ActivationInputs(const Op& op)
      : x(op.x),
        bias(op.bias),
        dropout(op.dropout.mask()),
        width(static_cast<int>(op.x.cols / (op.gated ? 2 : 1))) {}

  __device__ uint4 bias_at(int col) const { return bias ? Bf16::load(bias, 0, col) : uint4{}; }
};

// Twice the activation of a run. `other` is the gate's other factor, or else the bias.
template <Activation kKind, bool kGated>
__device__ void activate_twice(const uint4& x, const Values& other, Values& y) {
  Bf16::unpack(x, y);
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    y[i] = kGated ? twice_activated<kKind, true>(y[i]).value * other[i]
                  : twice_activated<kKind, true>(y[i] + other[i]).value;
  }
}

// `half_dy` is half the gradient of a run's activation. If gated, it becomes the other factor's gradient.
template <Activation kKind, bool kGated>
__device__ void differentiate(const uint4& x, const Values& other, Values& half_dy, Values& dx) {
  Bf16::unpack(x, dx);
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    const TwiceActivated f = twice_activated<kKind, true>(kGated ? dx[i] : dx[i] + other[i]);
    const float factor = kGated ? half_dy[i] * other[i] : half_dy[i];
    dx[i] = factor * f.slope_less_one + factor;
    half_dy[i] *= f.value;
  }
}

// Calls a box of x into the L2 cache. Of a band's eight threads, four take a row each, and if gated the
// others take the other factor's.
template <bool kGated>
class Prefetcher {
 public:
  __device__ Prefetcher(const ActivationInputs& in, const Team& team)
      : rows_(in.x, team.top() + team.run() % kBand, kGated ? team.run() / kBand * in.width : 0) {}

  __device__ void operator()(int row, int col) {
    rows_.move_to(row, col);
    asm volatile("prefetch.global.L2 [%0];" ::"l"(rows_.at(0)));
  }

 private:
  OwnBand<uint16_t> rows_;
};

// The place of the box `index` boxes after the tile's first, which from 4 on is in the next tile.
__device__ inline int2 box_place(const Tile& tile, const Tile& next, int index) {
  return {index < 4 ? tile.row() : next.row(), (index < 4 ? tile.col : next.col) + index % 4 * kBoxCols};
}

// Calls `body<kind, gated>()`.
template <typename Activating, typename Body>
void with_fusable(const Activating& op, Body body) {
  with_activation(op.kind, [&]<typename Kind>(Kind) {
    const auto with_gate = [&]<bool kGated>() {
      if constexpr (is_fusable(Kind::value, kGated)) body.template operator()<Kind::value, kGated>();
    };
    op.gated ? with_gate.template operator()<true>() : with_gate.template operator()<false>();
  });
}

}  // namespace quaver::cuda::fused
