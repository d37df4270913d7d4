#pragma once

#include <type_traits>

#include "kernels/cuda/sm90/fast_attention.cuh"

// The shared memory of attention's backward pass, and the order of its work, which all its warps follow.
namespace quaver::cuda::fast::grad {

constexpr int kBlock = 128;  // of keys
constexpr int kTileBytes = kBlock * kSwizzleBytes;
constexpr int kWorkerWarps = 8;
constexpr int kBiasWarps = 3;

// What a query's scores and dP are taken less. The tensor cores subtract them, as one more step of those
// products, since the workers' loads are slow beside those. Each is negated, and is the sum
// of three BF16 values and a zero.
struct Offsets {
  // The softmax's log denominator over the scale, lowered so that P comes out times the scale, and times the
  // survivors' scale.
  uint2 shift;
  uint2 expected;  // dout . out over the survivors' scale
};

// A step takes as many queries as make one tile, so it has as many products at either width.
template <int kHeadWidth, Masking kMasking>
struct Layout {
  static constexpr int kWidth = kHeadWidth;
  static constexpr bool kBounded = kMasking != Masking::regular;
  static constexpr bool kDrops = kMasking == Masking::dropping;
  static constexpr int kPanels = kWidth / kPanel;
  static constexpr int kQueries = kBlock / kPanels;
  static constexpr int kQueryPanelBytes = kTileBytes / kPanels;

  // Of a step's queries.
  struct PlainTerms {
    Offsets offsets[kQueries];
  };
  // The further lists are in the order of word_index.
  struct DroppingTerms {
    Offsets offsets[kQueries];
    uint16_t expected[kQueries];  // in BF16
    uint16_t words[kQueries];
  };
  using Terms = std::conditional_t<kDrops, DroppingTerms, PlainTerms>;

  // Steps take turns at the two halves of everything but k and v.
  struct Shared {
    Barrier keys_loaded[2], keys_free[2], values_free, queries_loaded[2], queries_free[2];
    // A step's dS and dq: in memory; visible to the tensor cores; no longer read by the helpers.
    Barrier written[2], published[2], sent[2];
    UnitQueue queue;
    // These two must not come last: memcheck takes a product's input to be dense, and so longer than they
    // are.
    alignas(128) uint4 pickers[2][8];  // rows that pick each of the Offsets
    Terms terms[2];
    alignas(1024) std::byte k[2][kPanels][kTileBytes];
    std::byte v[kPanels][kTileBytes];
    std::byte q_dout[2][2][kTileBytes];
    std::byte ds[2][kQueries / kPanel][kTileBytes];  // [keys, 64 queries] each, times the scale
    std::byte dq[2][2][kGroupBytes];                 // each warpgroup's share of the step before
  };

  // The warpgroups share dq by its queries if a head has one panel, and else by its panels.
  __device__ static int dq_half(int group) { return kPanels == 1 ? group : 0; }
  __device__ static int dq_panel(int group) { return kPanels == 1 ? 0 : group; }
};

// To the bounded kernels, all rows are one sample.
struct Args {
  CUtensorMap q, k, v, dout;  // boxes of a block's rows
  CUtensorMap dq;             // boxes of a warpgroup's
  View dk, dv;
  const float* terms;  // a Layout's Terms for each block of each head's queries
  Sink dkv;            // if it has a slot, it takes the place of dk and dv
  float* dkv_sums;
  bool wide_dk;
  const float* angles;  // these three are a Rotate's, for dk; the first is optional
  const int32_t* positions;
  int sequence;
  const int32_t* key_lengths;
  BiasPairs bias;
  float* dbias;
  int heads, kv_heads, query_blocks, key_blocks;
  int copies;  // of each head of k and v among `kv_heads`, which counts those of dk and dv
  RegularOrder order;
  UnitCounter counter;
  float scale, inverse_scale;
  bool causal;
  BoundedArgs bounded;
  int zero = 0;
};

struct Keys {
  int sample, kv_head, block;
  int visible;  // the keys from its first to the sample's length; with none, the block takes no steps
  int first_query_block, end_query_block;

  __device__ int row(const Args& args) const { return (sample * args.key_blocks + block) * kBlock; }

  // The bias entry of its first key and the first query of a block. With a bias, both blocks are as long.
  __device__ int distance(const Args& args, int head, int query_block) const {
    return args.bias.entry(head, query_block * kBlock, block * kBlock);
  }
};

template <typename L>
struct RegularUnits {
  // {sample, head, its blocks, the keys' length}
  __device__ static int4 describe(const Args& args, int index) {
    const int2 unit = args.order.at(index);
    const int sample = unit.x / args.kv_heads;
    return {sample, unit.x % args.kv_heads, unit.y,
            args.key_lengths != nullptr ? args.key_lengths[sample] : INT_MAX};
  }

  template <typename Body>
  __device__ static void run(const Args& args, const int4& unit, Body& body) {
    args.order.for_each_block(unit.z, [&](int block, bool /*second*/) {
      body(Keys{unit.x, unit.y, block, unit.w - block * kBlock, args.causal ? block * L::kPanels : 0,
                args.query_blocks});
    });
  }
};

// They go from the first block to the last, which in one long causal sample is the longest first.
template <typename L>
struct BoundedUnits {
  // {block, head, the first block of queries, their end}
  __device__ static int4 describe(const Args& args, int index) {
    const int2 unit = unit_at<16>(index, args.key_blocks, args.kv_heads);
    const int2 queries = __ldg(args.bounded.bounds.key_blocks + unit.x);
    return {unit.x, unit.y, queries.x / L::kQueries, (queries.y + L::kQueries - 1) / L::kQueries};
  }

  template <typename Body>
  __device__ static void run(const Args& /*args*/, const int4& unit, Body& body) {
    body(Keys{0, unit.y, unit.x, unit.z < unit.w ? kBlock : 0, unit.z, unit.w});
  }
};

template <typename L, bool kLeads = false, typename Body>
__device__ void for_each_key_block(const Args& args, typename L::Shared& shared, Body body) {
  using Units = std::conditional_t<L::kBounded, BoundedUnits<L>, RegularUnits<L>>;
  const auto run = [&](const int4& unit, bool /*odd*/ = false) { Units::run(args, unit, body); };
  if constexpr (kLeads) {
    shared.queue.lead(
        args.counter, [&](int index) { return Units::describe(args, index); }, run);
  } else {
    shared.queue.follow(run);
  }
}

template <typename Body>
__device__ void for_each_query_block(const Args& args, const Keys& keys, Body body) {
  const int group = args.heads / args.kv_heads;
#pragma unroll 1
  for (int head = keys.kv_head * group; head < (keys.kv_head + 1) * group; ++head) {
#pragma unroll 1
    for (int block = keys.first_query_block; block < keys.end_query_block; ++block) body(head, block);
  }
}

}  // namespace quaver::cuda::fast::grad
