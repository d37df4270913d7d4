#include <algorithm>

#include "kernels/cuda/hopper.cuh"
#include "kernels/cuda/ops.h"
#include "kernels/cuda/softmax.cuh"

// Attention's backward pass for BF16 heads of width 64, as a persistent kernel.
//
// A block holds 128 keys, 64 in each of two warpgroups, and streams blocks of 128 queries past them. All
// products are taken transposed, keys down and queries across, so that P and dS feed the sums for dv and dk
// straight from registers. dq needs the dS of both warpgroups, so it goes through shared memory and is
// computed one step late: neither warpgroup then waits for the other, and one's exponentials overlap the
// other's products. TMA adds each block's share to dq in place, in BF16.
namespace quaver::cuda {
namespace {

constexpr int kWidth = 64;
constexpr int kBlock = 128;
constexpr int kTileBytes = kBlock * kSwizzleBytes;
constexpr int kWarpRows = 16;
constexpr int kWorkerWarps = 8;
// Descriptor steps to the next 16 of the reduced dimension, when it runs along rows or down them.
constexpr int kAlong = 2;
constexpr int kDown = 16 * kSwizzleBytes / 16;

using Bf16 = Pair<DType::bf16>;

struct QueryTerms {
  float shift[kBlock];     // the softmax's log denominator, in base 2
  float expected[kBlock];  // dout . out
};

struct Shared {
  std::byte kv[2][2][kTileBytes];
  std::byte q_dout[2][2][kTileBytes];
  std::byte ds[2][2][kTileBytes];  // [keys, 64 queries] for each half of the queries
  std::byte outgoing[kWorkerWarps][2][kWarpRows * kSwizzleBytes];
  QueryTerms terms[2];
  Barrier keys_loaded[2], keys_free[2], queries_loaded[2], queries_free[2], ds_ready[2];
};

struct Args {
  CUtensorMap q, k, v, dout;  // boxes of 128 rows
  CUtensorMap dq, dk, dv;     // boxes of 16
  const QueryTerms* terms;    // [B * H * Q / 128]
  int heads, kv_heads, query_blocks, key_blocks;
  int units, units_per_head;
  float scale;
  bool causal;
};

struct Keys {
  int sample, kv_head, block;
  __device__ int row(const Args& args) const { return (sample * args.key_blocks + block) * kBlock; }
};

// Under a causal mask a unit of work is an early and a late block of keys, so that all units are equal.
template <typename Body>
__device__ void for_each_key_block(const Args& args, Body body) {
  for (int unit = blockIdx.x; unit < args.units; unit += gridDim.x) {
    const int head = unit / args.units_per_head;
    const int first = unit % args.units_per_head;
    const int last = args.key_blocks - 1 - first;
#pragma unroll 1
    for (int i = 0; i < (args.causal && last != first ? 2 : 1); ++i)
      body(Keys{head / args.kv_heads, head % args.kv_heads, i == 0 ? first : last});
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

__device__ void load_blocks(const Args& args, Shared& shared) {
  RingPosition<2> key_ring, query_ring;
  for_each_key_block(args, [&](const Keys& keys) {
    Barrier& keys_loaded = shared.keys_loaded[key_ring.index];
    shared.keys_free[key_ring.index].wait(key_ring.parity ^ 1);
    keys_loaded.arrive_expecting(2 * kTileBytes);
    load_box(args.k, keys.row(args), keys.kv_head * kWidth, shared_address(shared.kv[key_ring.index][0]),
             keys_loaded);
    load_box(args.v, keys.row(args), keys.kv_head * kWidth, shared_address(shared.kv[key_ring.index][1]),
             keys_loaded);
    key_ring.advance();
    for_each_query_block(args, keys, [&](int head, int block) {
      const int stage = query_ring.index;
      const int row = (keys.sample * args.query_blocks + block) * kBlock;
      Barrier& loaded = shared.queries_loaded[stage];
      shared.queries_free[stage].wait(query_ring.parity ^ 1);
      loaded.arrive_expecting(2 * kTileBytes + sizeof(QueryTerms));
      load_box(args.q, row, head * kWidth, shared_address(shared.q_dout[stage][0]), loaded);
      load_box(args.dout, row, head * kWidth, shared_address(shared.q_dout[stage][1]), loaded);
      load_bytes(&args.terms[(keys.sample * args.heads + head) * args.query_blocks + block],
                 sizeof(QueryTerms), shared_address(&shared.terms[stage]), loaded);
      query_ring.advance();
    });
  });
}

// One warp of the two warpgroups that compute.
class Worker {
 public:
  __device__ Worker(const Args& args, Shared& shared, int warp)
      : args_(args), shared_(shared), warp_(warp), lane_(threadIdx.x % kWarp) {}

  __device__ void run() {
    for_each_key_block(args_, [&](const Keys& keys) {
      float dk[32] = {}, dv[32] = {};
      shared_.keys_loaded[key_ring_.index].wait(key_ring_.parity);
      for_each_query_block(args_, keys, [&](int head, int block) {
        step(args_.causal && block == keys.block, dk, dv);
        late_row_ = (keys.sample * args_.query_blocks + block) * kBlock;
        late_col_ = head * kWidth;
      });
      const int row = keys.row(args_) + warp_ * kWarpRows;
      send(dk, args_.scale, 0, [&](uint32_t from) { store_box(args_.dk, row, keys.kv_head * kWidth, from); });
      send(dv, 1, 1, [&](uint32_t from) { store_box(args_.dv, row, keys.kv_head * kWidth, from); });
      key_ring_.advance();
    });
    float dq[32];
    await_late_ds();
    begin_products();
    start_late_dq(dq);
    commit_products();
    await_products<0>();
    send_late_dq(dq);
    if (lane_ == 0) await_store_reads();
  }

 private:
  __device__ uint64_t own_rows(const std::byte* tile) const {
    return tile_descriptor(shared_address(tile) + warp_ / 4 * (kTileBytes / 2));
  }

  __device__ void step(bool diagonal, float (&dk)[32], float (&dv)[32]) {
    const int stage = query_ring_.index;
    const uint64_t k = own_rows(shared_.kv[key_ring_.index][0]);
    const uint64_t v = k + kTileBytes / 16;
    const uint64_t q = tile_descriptor(shared_address(shared_.q_dout[stage][0]));
    const uint64_t dout = q + kTileBytes / 16;
    float scores[64], dp[64], dq[32];
    uint32_t p[32], ds[32];

    shared_.queries_loaded[stage].wait(query_ring_.parity);
    begin_products();
#pragma unroll
    for (int i = 0; i < kWidth / 16; ++i) multiply_bf16(scores, k + i * kAlong, q + i * kAlong, i > 0);
    commit_products();
#pragma unroll
    for (int i = 0; i < kWidth / 16; ++i) multiply_bf16(dp, v + i * kAlong, dout + i * kAlong, i > 0);
    commit_products();
    await_products<1>();
    pin(scores);
    probabilities(scores, diagonal, shared_.terms[stage], p);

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
    signal(shared_.queries_free[stage]);
    late_keys_ = key_ring_.index;
    query_ring_.advance();
  }

  // The terms of this thread's two queries among the i-th eight.
  __device__ float2 pair_of(const float* terms, int i) const {
    return reinterpret_cast<const float2*>(terms)[4 * i + lane_ % 4];
  }

  __device__ void probabilities(float (&scores)[64], bool diagonal, const QueryTerms& terms,
                                uint32_t (&p)[32]) const {
    if (diagonal) {
      const int ahead = warp_ * kWarpRows + lane_ / 4 - lane_ % 4 * 2;  // its first key, less its first query
#pragma unroll
      for (int i = 0; i < 64; ++i) {
        if (ahead > i / 4 * 8 + i % 2 - i % 4 / 2 * 8) scores[i] = -INFINITY;
      }
    }
    const float scale = args_.scale * kLog2E;
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      const float2 shift = pair_of(terms.shift, i / 2);
      p[i] = Bf16::pack(power_of_two(scores[2 * i] * scale - shift.x),
                        power_of_two(scores[2 * i + 1] * scale - shift.y));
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
    send(dq, args_.scale, 0, [&](uint32_t from) {
      if (late_row_ >= 0) add_box(args_.dq, late_row_ + warp_ * kWarpRows, late_col_, from);
    });
  }

  // Writes the i-th 16 columns of this warp's 16 rows.
  __device__ void store_rows(uint32_t rows, int i, const uint32_t* pairs) const {
    store_matrices(rows + swizzled(lane_ % 16, 2 * i + lane_ / 16), pairs[0], pairs[1], pairs[2], pairs[3]);
  }

  // Puts this warp's rows of a result in one of its two buffers, and has one lane call `issue` on it.
  // Buffer 1 is only ever used right after buffer 0, whose wait serves both.
  template <typename Issue>
  __device__ void send(const float (&sums)[32], float scale, int buffer, Issue issue) {
    const uint32_t rows = shared_address(shared_.outgoing[warp_][buffer]);
    if (buffer == 0) await_store_reads();
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kWidth / 16; ++i) {
      uint32_t pairs[4];
#pragma unroll
      for (int j = 0; j < 4; ++j)
        pairs[j] = Bf16::pack(sums[8 * i + 2 * j] * scale, sums[8 * i + 2 * j + 1] * scale);
      store_rows(rows, i, pairs);
    }
    fence_async_proxy();
    __syncwarp();
    if (lane_ == 0) issue(rows);
    __syncwarp();
  }

  __device__ void signal(Barrier& barrier) const {
    __syncwarp();
    if (lane_ == 0) barrier.arrive();
  }

  const Args& args_;
  Shared& shared_;
  int warp_;
  int lane_;
  RingPosition<2> key_ring_, query_ring_;
  // Where the last step's dq belongs, and which buffer has its keys.
  int late_row_ = -1;
  int late_col_ = 0;
  int late_keys_ = 0;
};

__global__ void __launch_bounds__(3 * kWarpgroup, 1)
    attention_grad_kernel(const __grid_constant__ Args args) {
  extern __shared__ __align__(1024) std::byte attention_memory[];
  Shared& shared = *reinterpret_cast<Shared*>(attention_memory);
  if (threadIdx.x < 2) {
    shared.keys_loaded[threadIdx.x].init(1);
    shared.queries_loaded[threadIdx.x].init(1);
    shared.keys_free[threadIdx.x].init(kWorkerWarps);
    shared.queries_free[threadIdx.x].init(kWorkerWarps);
    shared.ds_ready[threadIdx.x].init(kWorkerWarps);
    fence_async_proxy();
  }
  __syncthreads();
  const int warp = __shfl_sync(kWholeWarp, threadIdx.x / kWarp, 0);
  if (warp < kWorkerWarps) {
    take_registers<240>();
    Worker(args, shared, warp).run();
  } else {
    give_up_registers<24>();
    if (warp == kWorkerWarps && elect_one()) load_blocks(args, shared);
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

bool takes(const AttentionGrad& op) {
  const AttentionInputs& in = op.in;
  const auto tensors = {in.q, in.k, in.v, op.out, op.dout, op.dq, op.dk, op.dv};
  return op.coarse_dq && !op.deterministic && in.q.dtype == DType::bf16 && in.head_dim() == kWidth &&
         in.queries() % kBlock == 0 && in.keys() % kBlock == 0 && !in.key_lengths && !in.segments &&
         !in.hidden_keys && !in.bias && !in.dropout.active() &&
         std::all_of(tensors.begin(), tensors.end(), [](const Tensor& x) { return View(x).packed; });
}

}  // namespace

bool try_fast_attention(const Launch& launch, const AttentionGrad& op) {
  if (!takes(op)) return false;
  const AttentionInputs& in = op.in;
  const auto heads = static_cast<int>(in.heads);
  const auto query_blocks = static_cast<int>(in.queries() / kBlock);
  const auto key_blocks = static_cast<int>(in.keys() / kBlock);
  const int units_per_head = in.causal ? (key_blocks + 1) / 2 : key_blocks;
  auto* terms = launch.scratch.as<QueryTerms>();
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
                  heads,
                  static_cast<int>(in.kv_heads()),
                  query_blocks,
                  key_blocks,
                  static_cast<int>(in.batch * in.kv_heads()) * units_per_head,
                  units_per_head,
                  in.scale,
                  in.causal};
  check(cudaFuncSetAttribute(attention_grad_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             sizeof(Shared)),
        "cudaFuncSetAttribute");
  attention_grad_kernel<<<std::min(launch.multiprocessors, args.units), 3 * kWarpgroup, sizeof(Shared),
                          launch.stream>>>(args);
  return true;
}

}  // namespace quaver::cuda
