#pragma once

#include "kernels/cuda/sm90/hopper.cuh"
#include "kernels/ops/attention.h"

// Documents, packed samples, windows, padding and ragged lengths, as one mechanism. A pass is one flat run of
// rows, and each query sees one range of the key rows. The ranges are found on the device, so one graph
// serves every batch.
namespace quaver::cuda::fast {

constexpr int kBoundsTile = 64;    // of queries in the forward pass, and of its keys
constexpr int kBoundsBlock = 128;  // of keys in the backward pass; every list is padded to a multiple of it

// Ranges are a first index and an end, and rows past the last have empty ones.
struct Bounds {
  int4* queries;  // a row's range of keys, and its seed for dropout
  // A tile's range of key tiles, {INT_MAX, 0} if there are none; then the range of those that need no mask
  // and hold no row's first key.
  int4* query_tiles;
  int2* keys;           // a row's range of queries; these two are for the backward pass
  int2* key_blocks;     // likewise
  uint16_t* key_words;  // for dropout, in the order of word_index
};

// It takes the front of `scratch`.
Bounds find_bounds(const Launch& launch, const AttentionInputs& in, bool backward, Tensor& scratch);

// Puts the eight columns among 32 that a thread holds side by side.
__device__ inline int word_index(int col) {
  return col / 32 * 32 + col % 8 / 2 * 8 + col % 32 / 8 * 2 + col % 2;
}

// Of a thread's columns of a product, in their order, a bit for each that lies in [first, end).
template <int kCols>
__device__ uint32_t columns_within(int first, int end, int lane) {
  const auto below = [&](int bound) {
    const auto own = static_cast<uint32_t>(min(max(bound - lane % 4 * 2, 0), kCols));
    return __funnelshift_lc(~0U, 0, own / 8 * 2 + min(own % 8, 2U));
  };
  return below(end) & ~below(first);
}

// A unit of work is one block of rows in one head. Units go through all heads of kBlocks blocks before the
// next, so that those that run together share what they read. The result is {block, head}.
template <int kBlocks>
__device__ int2 unit_at(int unit, int blocks, int heads) {
  const int first = unit / (kBlocks * heads) * kBlocks;
  const int count = min(kBlocks, blocks - first);
  const int within = unit - first * heads;
  return {first + within % count, within / count};
}

}  // namespace quaver::cuda::fast
