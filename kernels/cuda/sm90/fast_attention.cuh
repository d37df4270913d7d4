#pragma once

#include <algorithm>
#include <climits>

#include "kernels/cuda/common/sink.cuh"
#include "kernels/cuda/common/softmax.cuh"
#include "kernels/cuda/sm90/attention_bounds.cuh"
#include "kernels/cuda/sm90/dealing.cuh"
#include "kernels/ops/attention.h"

// What the two passes of our own attention share.
namespace quaver::cuda::fast {

// A head lies in shared memory as one or two panels: swizzled tiles of this many columns.
constexpr int kPanel = kSwizzleBytes / 2;
constexpr int kWarpRows = 16;
constexpr int kGroupRows = 64;  // of a warpgroup's products
constexpr int kGroupBytes = kGroupRows * kSwizzleBytes;
// Descriptor steps to the next 16 of the reduced dimension, when it runs along rows or down them.
constexpr int kAlong = 2;
constexpr int kDown = 16 * kSwizzleBytes / 16;

using Bf16 = Pair<DType::bf16>;

// `regular` samples have one length, of whole tiles, and at most a causal mask and padded keys. The others go
// by Bounds.
enum class Masking : uint8_t { regular, bounded, dropping };

// Calls `body<head width, masking, biased>()`.
template <typename Body>
void with_variant(Kernel kernel, const AttentionInputs& in, Body body) {
  const auto with_masking = [&]<Masking kMasking>() {
    if (in.head_dim() == 2 * kPanel) return body.template operator()<2 * kPanel, kMasking, false>();
    if (in.bias) return body.template operator()<kPanel, kMasking, true>();
    body.template operator()<kPanel, kMasking, false>();
  };
  if (kernel == Kernel::sm90_attention) return with_masking.template operator()<Masking::regular>();
  if (in.dropout.active()) return with_masking.template operator()<Masking::dropping>();
  with_masking.template operator()<Masking::bounded>();
}

// The order of the work on regular samples. A head has blocks, of which the first is the longest under a
// causal mask. A unit is then a long block and a short one. But the last heads go block by block, the longest
// first, so that all multiprocessors finish together.
struct RegularOrder {
  int heads = 0;  // of all samples
  int blocks = 0;
  int units_per_head = 0;
  int last_heads = 0;

  RegularOrder() = default;
  RegularOrder(const Launch& launch, int64_t all_heads, int head_blocks, bool causal)
      : heads(static_cast<int>(all_heads)),
        blocks(head_blocks),
        units_per_head(causal ? (blocks + 1) / 2 : blocks),
        last_heads(causal ? std::min(heads, 2 * launch.multiprocessors / blocks + 1) : 0) {}

  int units() const { return (heads - last_heads) * units_per_head + last_heads * blocks; }

  // A unit's head, and its blocks in one word: twice the longer one's index, and 1 if there is another.
  __device__ int2 at(int index) const {
    const int late = index - (heads - last_heads) * units_per_head;
    if (late >= 0) return {heads - last_heads + late % last_heads, 2 * (late / last_heads)};
    const int block = index % units_per_head;
    return {index / units_per_head, 2 * block + (block < blocks - units_per_head ? 1 : 0)};
  }

  // Calls `body(block, whether it is the second)` for such a word.
  template <typename Body>
  __device__ void for_each_block(int word, Body body) const {
#pragma unroll 1
    for (int i = 0; i <= (word & 1); ++i) body(i == 1 ? blocks - 1 - (word >> 1) : word >> 1, i == 1);
  }
};

// The relative bias. Word i of `pairs` has entries i and i + 1, since a thread holds two neighbouring scores.
// There is a finite margin at both ends, which the hidden scores of an edge tile read.
struct BiasPairs {
  const uint32_t* pairs = nullptr;
  int per_head = 0;
  int centre = 0;  // the entry for a key in its query's row

  BiasPairs() = default;
  // It takes the front of `scratch`.
  BiasPairs(const Launch& launch, const AttentionInputs& in, Tensor& scratch);

  __device__ int entry(int head, int query, int key) const { return head * per_head + centre + key - query; }
};

// What the bounded kernels need besides.
struct BoundedArgs {
  Bounds bounds = {};
  int query_rows = 0, key_rows = 0;
  int queries = 0;  // of each entry of the batch, as the statistics lie
  uint32_t longest = 0;
  uint32_t drop_limit = 0;
  float survivor_scale = 1;

  BoundedArgs() = default;
  BoundedArgs(const Launch& launch, const AttentionInputs& in, bool backward, Tensor& scratch)
      : bounds(find_bounds(launch, in, backward, scratch)),
        query_rows(static_cast<int>(in.q.rows)),
        key_rows(static_cast<int>(in.k.rows)),
        queries(static_cast<int>(in.queries())),
        longest(static_cast<uint32_t>(in.longest())),
        drop_limit(FactoredDraws::limit(in.dropout.mask())),
        survivor_scale(in.dropout.mask().survivor_scale) {}

  __device__ int64_t stat_index(int row, int head, int heads) const {
    return (int64_t{row / queries} * heads + head) * queries + row % queries;
  }
  __device__ uint32_t query_word(int row, int head) const {
    return FactoredDraws::query_word(__ldg(&bounds.queries[row].z), head * longest);
  }

  // `factor` is a row's word times kSpread, and `words` holds those of two columns.
  __device__ bool drops_first(uint32_t factor, uint32_t words) const {
    return factor * (words & 0xFFFF) < drop_limit;
  }
  __device__ bool drops_second(uint32_t factor, uint32_t words) const {
    return factor * (words >> 16) < drop_limit;
  }
};

// The descriptor step to the i-th 16 columns of a head.
__device__ constexpr int along(int i, int panel_bytes) { return i / 4 * panel_bytes / 16 + i % 4 * kAlong; }

template <int kPanels>
__device__ void load_head(const CUtensorMap& map, int row, int head, const void* to, int panel_bytes,
                          Barrier& done) {
#pragma unroll
  for (int i = 0; i < kPanels; ++i)
    load_box(map, row, (head * kPanels + i) * kPanel, shared_address(to) + i * panel_bytes, done);
}

// Writes the i-th 16 columns of a warp's 16 rows.
__device__ inline void store_rows(uint32_t rows, int i, const uint32_t* pairs) {
  const int lane = threadIdx.x % kWarp;
  store_matrices(rows + swizzled(lane % 16, 2 * i + lane / 16), pairs[0], pairs[1], pairs[2], pairs[3]);
}

// Rounds a warp's rows of one panel of a result into shared memory.
__device__ inline void store_sums(uint32_t rows, const float* sums) {
#pragma unroll
  for (int i = 0; i < kPanel / 16; ++i) {
    uint32_t pairs[4];
#pragma unroll
    for (int j = 0; j < 4; ++j) pairs[j] = Bf16::pack(sums[8 * i + 2 * j], sums[8 * i + 2 * j + 1]);
    store_rows(rows, i, pairs);
  }
}

}  // namespace quaver::cuda::fast
