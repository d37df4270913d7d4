#include "kernels/cuda/fast_attention.cuh"
#include "kernels/cuda/fast_attention.h"

// Attention's backward pass, as a persistent kernel.
//
// A block holds 128 keys, 64 in each of two warpgroups, and streams blocks of 128 queries past them. All
// products are taken transposed, keys down and queries across, so that P and dS feed the sums for dv and dk
// straight from registers. dq needs the dS of both warpgroups, so it goes through shared memory and is
// computed one step late: neither warpgroup then waits for the other, and one's exponentials overlap the
// other's products. TMA adds each block's share to dq in place, in BF16. Three more warps read the same dS
// for the bias's gradient, so that no sample's is ever stored.
namespace quaver::cuda::fast {
namespace {

constexpr int kBlock = 128;
constexpr int kTileBytes = kBlock * kSwizzleBytes;
constexpr int kWorkerWarps = 8;
constexpr int kBiasWarps = 3;
constexpr int kTurnBarriers = 3;  // the first of two; 1 and 2 are the warpgroups' own

struct QueryTerms {
  float shift[kBlock];     // the softmax's log denominator, in base 2
  float expected[kBlock];  // dout . out
};

struct Shared {
  std::byte kv[2][2][kTileBytes];
  std::byte q_dout[2][2][kTileBytes];
  std::byte ds[2][2][kTileBytes];  // [keys, 64 queries] for each half of the queries
  std::byte outgoing[2][kWorkerWarps][kWarpRows * kSwizzleBytes];
  QueryTerms terms[2];
  Barrier keys_loaded[2], keys_free[2], queries_loaded[2], queries_free[2], ds_ready[2], ds_free[2];
};

struct Args {
  CUtensorMap q, k, v, dout;  // boxes of 128 rows
  CUtensorMap dq, dk, dv;     // boxes of 16
  const QueryTerms* terms;    // [B * H * Q / 128]
  Sink dkv;                   // if it has a slot, it takes the place of dk and dv
  float* dkv_sums;
  const int32_t* key_lengths;
  const uint32_t* bias_pairs;
  float* dbias;
  int heads, kv_heads, query_blocks, key_blocks;
  int units, units_per_head;
  float scale;
  bool causal;
};

struct Keys {
  int sample, kv_head, block;
  int visible;  // the keys from its first to the sample's length; with none, the block takes no steps

  __device__ int row(const Args& args) const { return (sample * args.key_blocks + block) * kBlock; }

  // The bias entry of its first key and the first query of a block.
  __device__ int distance(const Args& args, int head, int query_block) const {
    return head * ((args.query_blocks + args.key_blocks) * kBlock - 1) +
           (args.query_blocks + block - query_block) * kBlock - 1;
  }
};

// Under a causal mask a unit of work is an early and a late block of keys, so that all units are equal.
template <typename Body>
__device__ void for_each_key_block(const Args& args, Body body) {
  for (int unit = blockIdx.x; unit < args.units; unit += gridDim.x) {
    const int head = unit / args.units_per_head;
    const int first = unit % args.units_per_head;
    const int last = args.key_blocks - 1 - first;
    const int sample = head / args.kv_heads;
    const int length =
        args.key_lengths != nullptr ? __shfl_sync(kWholeWarp, args.key_lengths[sample], 0) : INT_MAX;
#pragma unroll 1
    for (int i = 0; i < (args.causal && last != first ? 2 : 1); ++i) {
      const int block = i == 0 ? first : last;
      body(Keys{sample, head % args.kv_heads, block, length - block * kBlock});
    }
  }
}

template <typename Body>
__device__ void for_each_query_block(const Args& args, const Keys& keys, Body body) {
  const int group = args.heads / args.kv_heads;
#pragma unroll 1
  for (int head = keys.kv_head * group; head < (keys.kv_head + 1) * group; ++head) {
#pragma unroll 1
    for (int block = args.causal ? keys.block : 0; block < args.query_blocks; ++block) body(head, block);
  }
}

// A whole warp runs it.
__device__ void load_blocks(const Args& args, Shared& shared) {
  RingPosition<2> key_ring, query_ring;
  for_each_key_block(args, [&](const Keys& keys) {
    if (keys.visible <= 0) return;
    Barrier& keys_loaded = shared.keys_loaded[key_ring.index];
    shared.keys_free[key_ring.index].wait(key_ring.parity ^ 1);
    if (elect_one()) {
      keys_loaded.arrive_expecting(2 * kTileBytes);
      load_box(args.k, keys.row(args), keys.kv_head * kWidth, shared_address(shared.kv[key_ring.index][0]),
               keys_loaded);
      load_box(args.v, keys.row(args), keys.kv_head * kWidth, shared_address(shared.kv[key_ring.index][1]),
               keys_loaded);
    }
    key_ring.advance();
    for_each_query_block(args, keys, [&](int head, int block) {
      const int stage = query_ring.index;
      const int row = (keys.sample * args.query_blocks + block) * kBlock;
      Barrier& loaded = shared.queries_loaded[stage];
      shared.queries_free[stage].wait(query_ring.parity ^ 1);
      if (elect_one()) {
        loaded.arrive_expecting(2 * kTileBytes + sizeof(QueryTerms));
        load_box(args.q, row, head * kWidth, shared_address(shared.q_dout[stage][0]), loaded);
        load_box(args.dout, row, head * kWidth, shared_address(shared.q_dout[stage][1]), loaded);
        load_bytes(&args.terms[(keys.sample * args.heads + head) * args.query_blocks + block],
                   sizeof(QueryTerms), shared_address(&shared.terms[stage]), loaded);
      }
      query_ring.advance();
    });
  });
}

// Adds to `dbias` the squares of 8 x 8 of one step's dS that lie `offset` squares right of the main diagonal.
// Eight lanes take a row each and sum it over the squares, in BF16; then each lane collects two distances.
__device__ void add_diagonal(uint32_t ds, int offset, float* dbias) {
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
  atomicAdd(dbias - 8 * offset - row, right);
  if (row > 0) atomicAdd(dbias - 8 * offset - row + 8, left);
}

__device__ void sum_bias_gradients(const Args& args, Shared& shared, int warp) {
  RingPosition<2> ring;
  for_each_key_block(args, [&](const Keys& keys) {
    if (keys.visible <= 0) return;
    for_each_query_block(args, keys, [&](int head, int block) {
      shared.ds_ready[ring.index].wait(ring.parity);
#pragma unroll 1
      for (int first = 1 - kBlock / 8 + 4 * warp; args.dbias != nullptr && first < kBlock / 8;
           first += 4 * kBiasWarps) {
        add_diagonal(shared_address(shared.ds[ring.index]), first + static_cast<int>(threadIdx.x) % kWarp / 8,
                     args.dbias + keys.distance(args, head, block));
      }
      signal(shared.ds_free[ring.index]);
      ring.advance();
    });
  });
}

// One warp of the two warpgroups that compute.
template <bool kBiased, bool kPadded>
class Worker {
 public:
  __device__ Worker(const Args& args, Shared& shared, int warp)
      : args_(args), shared_(shared), warp_(warp), lane_(threadIdx.x % kWarp), writer_(args.dkv) {}

  __device__ void run() {
    if (warp_ / 4 == 1) pass_turn();
    for_each_key_block(args_, [&](const Keys& keys) {
      float dk[32] = {}, dv[32] = {};
      if (keys.visible > 0) {
        shared_.keys_loaded[key_ring_.index].wait(key_ring_.parity);
        for_each_query_block(args_, keys, [&](int head, int block) {
          step({args_.causal && block == keys.block, keys.visible, keys.distance(args_, head, block)}, dk,
               dv);
          late_row_ = (keys.sample * args_.query_blocks + block) * kBlock;
          late_col_ = head * kWidth;
        });
        key_ring_.advance();
      }
      send_keys(keys, dk, dv);
    });
    float dq[32];
    await_late_ds();
    begin_products();
    start_late_dq(dq);
    commit_products();
    await_products<0>();
    send_late_dq(dq);
    writer_.finish();
    if (lane_ == 0) await_store_reads();
  }

 private:
  // Where a step's scores lie.
  struct Place {
    bool diagonal;
    int visible_keys;
    int distance;
  };
  // The biases of a thread's scores, two queries a word. Its lower row has them one word later.
  static constexpr int kBiasWords = kBiased ? kBlock / 8 + 1 : 1;

  // The warpgroups take turns at the exponentials, which keeps them out of step.
  __device__ void take_turn() const { sync_threads(kTurnBarriers + warp_ / 4, 2 * kWarpgroup); }
  __device__ void pass_turn() const { arrive_at(kTurnBarriers + 1 - warp_ / 4, 2 * kWarpgroup); }

  __device__ int own_key() const { return warp_ * kWarpRows + lane_ / 4; }

  __device__ uint64_t own_rows(const std::byte* tile) const {
    return tile_descriptor(shared_address(tile) + warp_ / 4 * (kTileBytes / 2));
  }

  __device__ void step(const Place& place, float (&dk)[32], float (&dv)[32]) {
    const int stage = query_ring_.index;
    const uint64_t k = own_rows(shared_.kv[key_ring_.index][0]);
    const uint64_t v = k + kTileBytes / 16;
    const uint64_t q = tile_descriptor(shared_address(shared_.q_dout[stage][0]));
    const uint64_t dout = q + kTileBytes / 16;
    float scores[64], dp[64], dq[32];
    uint32_t p[32], ds[32], bias[kBiasWords];

    if constexpr (kBiased) {
      const uint32_t* first = args_.bias_pairs + (place.distance + own_key() - lane_ % 4 * 2 - 1);
#pragma unroll
      for (int i = 0; i < kBiasWords; ++i) bias[i] = __ldg(first + 8 * (1 - i));
    }
    shared_.queries_loaded[stage].wait(query_ring_.parity);
    begin_products();
#pragma unroll
    for (int i = 0; i < kWidth / 16; ++i) multiply_bf16(scores, k + i * kAlong, q + i * kAlong, i > 0);
    commit_products();
#pragma unroll
    for (int i = 0; i < kWidth / 16; ++i) multiply_bf16(dp, v + i * kAlong, dout + i * kAlong, i > 0);
    commit_products();
    await_products<1>();
    take_turn();
    pin(scores);
    probabilities(scores, place, shared_.terms[stage], bias, p);
    pass_turn();

    await_late_ds();
    begin_products();
    start_late_dq(dq);
#pragma unroll
    for (int i = 0; i < kBlock / 16; ++i) multiply_bf16_registers(dv, &p[4 * i], dout + i * kDown);
    commit_products();
    await_products<1>();
    pin(dp);
    score_gradients(dp, p, shared_.terms[stage], ds);

    begin_products();
#pragma unroll
    for (int i = 0; i < kBlock / 16; ++i) multiply_bf16_registers(dk, &ds[4 * i], q + i * kDown);
    commit_products();
    if constexpr (kBiased) shared_.ds_free[stage].wait(query_ring_.parity ^ 1);
#pragma unroll
    for (int i = 0; i < kBlock / 16; ++i) {
      store_rows(shared_address(shared_.ds[stage][i / 4]) + warp_ * kWarpRows * kSwizzleBytes, i % 4,
                 &ds[4 * i]);
    }
    fence_async_proxy();
    await_products<1>();
    // The signal also says that this warp has read the last step's dS, which the next step overwrites.
    signal(shared_.ds_ready[stage]);
    if (late_keys_ != key_ring_.index) signal(shared_.keys_free[late_keys_]);
    send_late_dq(dq);
    await_products<0>();
    pin(dk);
    pin(dv);
    // Every lane arrives, as each has read the terms itself: racecheck accepts no arrival on its behalf.
    shared_.queries_free[stage].arrive();
    late_keys_ = key_ring_.index;
    query_ring_.advance();
  }

  // The terms of this thread's two queries among the i-th eight.
  __device__ float2 pair_of(const float* terms, int i) const {
    return reinterpret_cast<const float2*>(terms)[4 * i + lane_ % 4];
  }

  __device__ void probabilities(float (&scores)[64], const Place& place, const QueryTerms& terms,
                                const uint32_t (&bias)[kBiasWords], uint32_t (&p)[32]) const {
    if (place.diagonal) {
      const int ahead = own_key() - lane_ % 4 * 2;  // its first key, less its first query
#pragma unroll
      for (int i = 0; i < 64; ++i) {
        if (ahead > i / 4 * 8 + i % 2 - i % 4 / 2 * 8) scores[i] = -INFINITY;
      }
    }
    const float scale = args_.scale * kLog2E;
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      float2 shift = pair_of(terms.shift, i / 2);
      if constexpr (kBiased) {
        const float2 pair = Bf16::unpack(bias[i / 2 + 1 - i % 2]);  // the later query has the lower entry
        shift = {shift.x - pair.y * kLog2E, shift.y - pair.x * kLog2E};
      }
      p[i] = Bf16::pack(power_of_two(scores[2 * i] * scale - shift.x),
                        power_of_two(scores[2 * i + 1] * scale - shift.y));
      if (kPadded && own_key() + i % 2 * 8 >= place.visible_keys) p[i] = 0;
    }
  }

  __device__ void score_gradients(const float (&dp)[64], const uint32_t (&p)[32], const QueryTerms& terms,
                                  uint32_t (&ds)[32]) const {
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      const float2 expected = pair_of(terms.expected, i / 2);
      const uint32_t surprise = Bf16::pack(dp[2 * i] - expected.x, dp[2 * i + 1] - expected.y);
      asm("mul.rn.bf16x2 %0, %1, %2;" : "=r"(ds[i]) : "r"(p[i]), "r"(surprise));
    }
  }

  // Before the first step there is no late dq. It is computed all the same, from whatever shared memory
  // holds, and not sent; a branch around the products would make the compiler serialise them.
  __device__ void await_late_ds() {
    shared_.ds_ready[query_ring_.index ^ 1].wait(query_ring_.parity ^ query_ring_.index ^ 1);
  }

  __device__ void start_late_dq(float (&dq)[32]) const {
    const uint64_t ds = tile_descriptor(shared_address(shared_.ds[query_ring_.index ^ 1][warp_ / 4]));
    const uint64_t k = tile_descriptor(shared_address(shared_.kv[late_keys_][0]));
#pragma unroll
    for (int i = 0; i < kBlock / 16; ++i) multiply_bf16_down(dq, ds + i * kDown, k + i * kDown, i > 0);
  }

  __device__ void send_late_dq(float (&dq)[32]) {
    pin(dq);
    await_store_reads();
    __syncwarp();
    store_sums(outgoing(0), dq, args_.scale, args_.scale);
    fence_async_proxy();
    __syncwarp();
    if (lane_ == 0 && late_row_ >= 0)
      add_box(args_.dq, late_row_ + warp_ * kWarpRows, late_col_, outgoing(0));
    __syncwarp();
  }

  __device__ uint32_t outgoing(int buffer) const { return shared_address(shared_.outgoing[buffer][warp_]); }

  __device__ void send_keys(const Keys& keys, const float (&dk)[32], const float (&dv)[32]) {
    const int col = keys.kv_head * kWidth;
    await_store_reads();
    __syncwarp();
    store_sums(outgoing(0), dk, args_.scale, args_.scale);
    store_sums(outgoing(1), dv, 1, 1);
    if (args_.dkv.slot == nullptr) {
      fence_async_proxy();
      __syncwarp();
      if (lane_ == 0) {
        store_box(args_.dk, keys.row(args_) + warp_ * kWarpRows, col, outgoing(0));
        store_box(args_.dv, keys.row(args_) + warp_ * kWarpRows, col, outgoing(1));
      }
      return __syncwarp();
    }
    const int group = warp_ / 4;
    sync_threads(1 + group, kWarpgroup);
#pragma unroll
    for (int part = 0; part < 2; ++part) {
      write_forms(shared_address(shared_.outgoing[part][4 * group]), args_.dkv, writer_,
                  keys.row(args_) + group * kGroupRows, part * args_.kv_heads * kWidth + col, args_.dkv_sums);
    }
    sync_threads(1 + group, kWarpgroup);
  }

  const Args& args_;
  Shared& shared_;
  int warp_;
  int lane_;
  Writer writer_;
  RingPosition<2> key_ring_, query_ring_;
  // Where the last step's dq belongs, and which buffer has its keys.
  int late_row_ = -1;
  int late_col_ = 0;
  int late_keys_ = 0;
};

template <bool kBiased, bool kPadded>
__global__ void __launch_bounds__(3 * kWarpgroup, 1)
    attention_grad_kernel(const __grid_constant__ Args args) {
  extern __shared__ __align__(1024) std::byte attention_memory[];
  Shared& shared = *reinterpret_cast<Shared*>(attention_memory);
  if (threadIdx.x < 2) {
    shared.keys_loaded[threadIdx.x].init(1);
    shared.queries_loaded[threadIdx.x].init(1);
    shared.keys_free[threadIdx.x].init(kWorkerWarps);
    shared.queries_free[threadIdx.x].init(kWorkerWarps * kWarp);
    shared.ds_ready[threadIdx.x].init(kWorkerWarps);
    shared.ds_free[threadIdx.x].init(kBiasWarps);
    fence_async_proxy();
  }
  __syncthreads();
  const int warp = __shfl_sync(kWholeWarp, threadIdx.x / kWarp, 0);
  if (warp < kWorkerWarps) {
    take_registers<240>();
    Worker<kBiased, kPadded>(args, shared, warp).run();
  } else {
    give_up_registers<24>();
    if (warp == kWorkerWarps) return load_blocks(args, shared);
    if constexpr (kBiased) sum_bias_gradients(args, shared, warp - kWorkerWarps - 1);
  }
}

// Fills the terms and clears dq. A block takes 128 queries of one head, eight lanes a query.
__global__ void __launch_bounds__(256) prepare_kernel(View out, View dout, View dq, const float* stats,
                                                      QueryTerms* terms, int heads, int query_blocks) {
  using Access = Packed<DType::bf16>;
  constexpr int kPasses = 4;
  const int head = blockIdx.x % heads;
  const int row_block = blockIdx.x / heads;
  const int index = (row_block / query_blocks * heads + head) * query_blocks + row_block % query_blocks;
  const int col = head * kWidth + threadIdx.x % 8 * kRun;
  const auto query = [](int pass) { return pass * (kBlock / kPasses) + threadIdx.x / 8; };
  uint4 outs[kPasses], douts[kPasses];
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    outs[pass] = Access::load(out, row_block * kBlock + query(pass), col);
    douts[pass] = Access::load(dout, row_block * kBlock + query(pass), col);
  }
  if (threadIdx.x < kBlock)
    terms[index].shift[threadIdx.x] = stats[int64_t{index} * kBlock + threadIdx.x] * kLog2E;
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    Values a, b, zeros = {};
    Access::unpack(outs[pass], a);
    Access::unpack(douts[pass], b);
    float dot = 0;
#pragma unroll
    for (int i = 0; i < kRun; ++i) dot += a[i] * b[i];
    dot = warp_sum<8>(dot);
    if (threadIdx.x % 8 == 0) terms[index].expected[query(pass)] = dot;
    Access::store(dq, row_block * kBlock + query(pass), col, zeros);
  }
}

}  // namespace

bool takes(const AttentionGrad& op) {
  return op.coarse_dq && !op.deterministic &&
         takes_inputs(op.in, kBlock, {op.out, op.dout, op.dq, op.dk, op.dv});
}

void run(const Launch& launch, const AttentionGrad& op, const CastOut& dkv) {
  const AttentionInputs& in = op.in;
  const auto heads = static_cast<int>(in.heads);
  const auto query_blocks = static_cast<int>(in.queries() / kBlock);
  const auto key_blocks = static_cast<int>(in.keys() / kBlock);
  const int units_per_head = in.causal ? (key_blocks + 1) / 2 : key_blocks;
  auto* terms = launch.scratch.as<QueryTerms>();
  auto* bias_pairs = reinterpret_cast<uint32_t*>(terms + op.stats.size() / kBlock);
  if (in.bias) pair_bias(launch, in.bias, bias_pairs);
  prepare_kernel<<<blocks_for(op.stats.size(), kBlock), 256, 0, launch.stream>>>(
      op.out, op.dout, op.dq, op.stats.as<float>(), terms, heads, query_blocks);
  const Args args{tensor_map(in.q, kBlock),
                  tensor_map(in.k, kBlock),
                  tensor_map(in.v, kBlock),
                  tensor_map(op.dout, kBlock),
                  tensor_map(op.dq, kWarpRows),
                  tensor_map(op.dk, kWarpRows),
                  tensor_map(op.dv, kWarpRows),
                  terms,
                  Sink(dkv),
                  dkv.column_sums.as<float>(),
                  in.key_lengths.as<int32_t>(),
                  bias_pairs,
                  op.dbias.as<float>(),
                  heads,
                  static_cast<int>(in.kv_heads()),
                  query_blocks,
                  key_blocks,
                  static_cast<int>(in.batch * in.kv_heads()) * units_per_head,
                  units_per_head,
                  in.scale,
                  in.causal};
  const auto kernel =
      in.bias ? in.key_lengths ? attention_grad_kernel<true, true> : attention_grad_kernel<true, false>
      : in.key_lengths ? attention_grad_kernel<false, true>
                       : attention_grad_kernel<false, false>;
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(Shared)),
        "cudaFuncSetAttribute");
  kernel<<<std::min(launch.multiprocessors, args.units), 3 * kWarpgroup, sizeof(Shared), launch.stream>>>(
      args);
}

}  // namespace quaver::cuda::fast
