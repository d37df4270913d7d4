#pragma once

#include "kernels/cuda/sm90/fast_attention_grad.cuh"

// The warps of attention's backward pass that start no products. Each has 24 registers.
namespace quaver::cuda::fast::grad {

template <typename L>
__device__ void load_blocks(const Args& args, typename L::Shared& shared) {
  RingPosition<2> key_ring, ring;
  for_each_key_block<L, true>(args, shared, [&](const Keys& keys) {
    if (keys.visible <= 0) return;
    Barrier& keys_loaded = shared.keys_loaded[key_ring.index];
    shared.keys_free[key_ring.index].wait(key_ring.parity ^ 1);
    const int kv_head = keys.kv_head / args.copies;
    if (elect_one()) {
      keys_loaded.arrive_expecting(sizeof shared.k[0] + sizeof shared.v);
      load_head<L::kPanels>(args.k, keys.row(args), kv_head, shared.k[key_ring.index], kTileBytes,
                            keys_loaded);
    }
    bool first = true;
    for_each_query_block(args, keys, [&](int head, int block) {
      const int row = (keys.sample * args.query_blocks + block) * L::kQueries;
      Barrier& loaded = shared.queries_loaded[ring.index];
      shared.queries_free[ring.index].wait(ring.parity ^ 1);
      if (elect_one()) {
        const auto* terms = reinterpret_cast<const typename L::Terms*>(args.terms);
        loaded.arrive_expecting(2 * kTileBytes + sizeof *terms);
        load_head<L::kPanels>(args.q, row, head, shared.q_dout[ring.index][0], L::kQueryPanelBytes, loaded);
        load_head<L::kPanels>(args.dout, row, head, shared.q_dout[ring.index][1], L::kQueryPanelBytes,
                              loaded);
        load_bytes(&terms[(keys.sample * args.heads + head) * args.query_blocks + block], sizeof *terms,
                   shared_address(&shared.terms[ring.index]), loaded);
      }
      ring.advance();
      if (!first) return;
      // The values have one buffer, which is free later than all that the first step needs besides.
      first = false;
      shared.values_free.wait(key_ring.index ^ 1);
      if (elect_one())
        load_head<L::kPanels>(args.v, keys.row(args), kv_head, shared.v, kTileBytes, keys_loaded);
    });
    key_ring.advance();
  });
}

// Adds to `dbias` the squares of 8 x 8 of one step's dS that lie `offset` squares right of the main diagonal.
// Eight lanes take a row each and sum it over the squares, in BF16; then each lane collects two distances.
__device__ inline void add_diagonal(uint32_t ds, int offset, float factor, float* dbias) {
  constexpr int kSquares = kBlock / 8;
  const int row = threadIdx.x % 8;
  uint32_t sums[4] = {};
  const auto load = [&](int square) {
    const int chunk = square + offset;
    return load_shared(ds + chunk / 8 * kTileBytes + square * 8 * kSwizzleBytes + swizzled(row, chunk % 8));
  };
  const auto add = [&](const uint4& run) {
    const uint32_t pairs[] = {run.x, run.y, run.z, run.w};
#pragma unroll
    for (int i = 0; i < 4; ++i) asm("add.rn.bf16x2 %0, %0, %1;" : "+r"(sums[i]) : "r"(pairs[i]));
  };
  // The products keep shared memory busy, so a load is slow to return. The registers allow two at a time.
  const int end = min(kSquares, kSquares - offset);
#pragma unroll 1
  for (int square = max(0, -offset); square < end; square += 2) {
    const uint4 first = load(square);
    const uint4 second = load(min(square + 1, end - 1));
    add(first);
    if (square + 1 < end) add(second);
  }
  float right = 0;  // of the square's own diagonal, by `row` places
  float left = 0;   // by 8 - `row`
#pragma unroll
  for (int col = 0; col < 8; ++col) {
    const float2 pair = Bf16::unpack(__shfl_sync(kWholeWarp, sums[col / 2], (col - row) & 7, 8));
    (col >= row ? right : left) += col % 2 == 0 ? pair.x : pair.y;
  }
  if (offset >= kSquares) return;
  // A distance that no query sees may lie outside the bias. Its sum is 0, or NaN.
  if (fabsf(right) > 0) atomicAdd(dbias - 8 * offset - row, right * factor);
  if (fabsf(left) > 0) atomicAdd(dbias - 8 * offset - row + 8, left * factor);
}

template <typename L>
__device__ void sum_bias_gradients(uint32_t ds, int helper, float factor, float* dbias) {
  static_assert(L::kQueries == kBlock);
#pragma unroll 1
  for (int first = 1 - kBlock / 8 + 4 * helper; first < kBlock / 8; first += 4 * kBiasWarps)
    add_diagonal(ds, first + static_cast<int>(threadIdx.x) % kWarp / 8, factor, dbias);
}

// Follows the workers' steps. The last helper, which has the least of the bias, makes what they wrote visible
// to the tensor cores and TMA, and sends dq: that fence would cost a worker a sixth of its time.
template <typename L, bool kBiased>
__device__ void follow_steps(const Args& args, typename L::Shared& shared, int helper) {
  const bool sends = helper == kBiasWarps - 1 && threadIdx.x % kWarp == 0;
  RingPosition<2> ring;
  int late_row = -1;
  int late_col = 0;
  const auto publish = [&] {
    shared.written[ring.index].wait(ring.parity);
    if (sends) {
      fence_async_proxy();
      shared.published[ring.index].arrive();
#pragma unroll
      for (int group = 0; group < 2 && late_row >= 0; ++group) {
        add_box(args.dq, late_row + L::dq_half(group) * kGroupRows, late_col + L::dq_panel(group) * kPanel,
                shared_address(shared.dq[ring.index][group]));
      }
    }
    __syncwarp();
  };
  for_each_key_block<L>(args, shared, [&](const Keys& keys) {
    if (keys.visible <= 0) return;
    for_each_query_block(args, keys, [&](int head, int block) {
      publish();
      late_row = (keys.sample * args.query_blocks + block) * L::kQueries;
      late_col = head * L::kWidth;
      if constexpr (kBiased) {
        if (args.dbias != nullptr) {
          sum_bias_gradients<L>(shared_address(shared.ds[ring.index]), helper, args.inverse_scale,
                                args.dbias + keys.distance(args, head, block));
        }
      }
      await_store_reads();
      signal(shared.sent[ring.index]);
      ring.advance();
    });
  });
  publish();
  await_store_reads();
}

}  // namespace quaver::cuda::fast::grad
