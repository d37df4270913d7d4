#include "kernels/cuda/sm90/fast_attention.h"
#include "kernels/cuda/sm90/fast_attention_results.cuh"

// Attention's forward pass, as a persistent kernel.
//
// Each of a block's warpgroups holds 64 queries in its registers, and blocks of 64 keys stream past them. At
// width 64 the exponentials take as long as the products. Each warpgroup does them in turn, and a ring of
// keys lets the warpgroups drift apart, so that both kinds of unit stay busy.
namespace quaver::cuda::fast {
namespace {

// There are as many warpgroups as the registers allow, and as many stages as shared memory does.
template <int kHeadWidth>
struct Layout {
  static constexpr int kWidth = kHeadWidth;
  static constexpr int kPanels = kWidth / kPanel;
  static constexpr int kGroups = kPanels == 1 ? 4 : 3;
  static constexpr int kWorkerRegisters = kPanels == 1 ? 112 : 160;
  static constexpr int kWorkerWarps = kGroups * kWarpgroup / kWarp;
  static constexpr int kThreads = (kGroups + 1) * kWarpgroup;
  static constexpr int kStages = 8 / kPanels;

  struct Shared {
    std::byte kv[kStages][2][kPanels][kGroupBytes];
    std::byte q[kGroups][kPanels][kGroupBytes];
    std::byte out[kGroups][kGroupBytes];
    std::byte codes[kGroups][kPanels][ResultWriter::kCodeBytes];
    Barrier keys_loaded[kStages], keys_free[kStages], queries_loaded, queries_free;
  };
};

// Lengths are counted in tiles of 64.
struct Args {
  CUtensorMap q, k, v;
  Sink out;
  float* stats;
  const int32_t* key_lengths;
  const uint32_t* bias_pairs;
  int heads, heads_per_key_head, query_tiles, key_tiles;
  int query_blocks, units, units_per_head;
  float scale;  // of scores, for base 2
  float bias_scale;
  bool causal;
  uint32_t zero = 0;
};

// Some tiles of one head's queries, one for each warpgroup. The last may lie past the head's end.
struct Queries {
  int sample, head, first_tile, last_tile;
  int length;     // of the keys
  bool reversed;  // the last warpgroup has the first tile

  __device__ int steps(const Args& args, int tile) const {
    const int visible = (length + kGroupRows - 1) / kGroupRows;
    return args.causal ? min(visible, tile + 1) : visible;
  }
  __device__ int steps(const Args& args) const { return steps(args, last_tile); }
};

// Under a causal mask a unit of work is an early and a late block of queries, the second in reverse, so that
// all units and all warpgroups have the same work. Of an odd number of blocks, the last is as long as a pair.
template <typename L, typename Body>
__device__ void for_each_query_block(const Args& args, Body body) {
  // From the last to the first, for the reason given at block_from_last.
  for (int unit = args.units - 1 - blockIdx.x; unit >= 0; unit -= gridDim.x) {
    const int head = unit / args.units_per_head;
    const int pairs = args.causal ? args.query_blocks / 2 : 0;
    const int early = unit % args.units_per_head;
    const int sample = head / args.heads;
    const int keys = args.key_tiles * kGroupRows;
    const int length =
        args.key_lengths != nullptr ? __shfl_sync(kWholeWarp, min(keys, args.key_lengths[sample]), 0) : keys;
#pragma unroll 1
    for (int i = 0; i < (early < pairs ? 2 : 1); ++i) {
      const int block = early >= pairs ? early + pairs : i == 0 ? early : 2 * pairs - 1 - early;
      const int tile = block * L::kGroups;
      body(Queries{sample, head % args.heads, tile, tile + L::kGroups - 1, length, i == 1});
    }
  }
}

// A whole warp runs it.
template <typename L>
__device__ void load_blocks(const Args& args, typename L::Shared& shared) {
  constexpr int kHeadBytes = L::kPanels * kGroupBytes;
  RingPosition<L::kStages> ring;
  int parity = 0;
  for_each_query_block<L>(args, [&](const Queries& queries) {
    const int tiles = min(L::kGroups, args.query_tiles - queries.first_tile);
    shared.queries_free.wait(parity ^= 1);
    if (elect_one()) {
      shared.queries_loaded.arrive_expecting(tiles * kHeadBytes);
#pragma unroll 1
      for (int i = 0; i < tiles; ++i) {
        const int row = (queries.sample * args.query_tiles + queries.first_tile + i) * kGroupRows;
        load_head<L::kPanels>(args.q, row, queries.head, shared.q[i], kGroupBytes, shared.queries_loaded);
      }
    }
    const int kv_head = queries.head / args.heads_per_key_head;
#pragma unroll 1
    for (int step = 0; step < queries.steps(args); ++step, ring.advance()) {
      const int row = (queries.sample * args.key_tiles + step) * kGroupRows;
      Barrier& loaded = shared.keys_loaded[ring.index];
      shared.keys_free[ring.index].wait(ring.parity ^ 1);
      if (elect_one()) {
        loaded.arrive_expecting(2 * kHeadBytes);
        load_head<L::kPanels>(args.k, row, kv_head, shared.kv[ring.index][0], kGroupBytes, loaded);
        load_head<L::kPanels>(args.v, row, kv_head, shared.kv[ring.index][1], kGroupBytes, loaded);
      }
    }
  });
}

// One thread's share of the softmax of its two rows: P = 2^(scale * score - shift).
struct Softmax {
  float shift[2] = {};
  float sum[2] = {};

  // The shift is set well above a row's largest score, and moves again only once a score passes it. Nothing
  // is lost meanwhile, as BF16 has the range, and the exponents' signs tell it in half the time of a maximum.
  template <int kSums>
  __device__ void advance(float (&scores)[32], float scale, bool first, uint32_t (&p)[16],
                          float (&out)[kSums]) {
    int signs[2] = {-1, -1};
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      scores[i] = scores[i] * scale - shift[i / 2 % 2];
      signs[i / 2 % 2] &= __float_as_int(scores[i]);
    }
    if (first || __any_sync(kWholeWarp, (signs[0] & signs[1]) >= 0)) move_shift(scores, first, out);
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const float low = power_of_two(scores[2 * i]);
      const float high = power_of_two(scores[2 * i + 1]);
      sum[i % 2] += low + high;
      p[i] = Bf16::pack(low, high);
    }
  }

  template <int kSums>
  __device__ void move_shift(float (&exponents)[32], bool first, float (&out)[kSums]) {
    constexpr float kHeadroom = 8;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const auto at = [row](int i) { return i / 2 * 4 + 2 * row + i % 2; };
      float largest = first ? -INFINITY : -kHeadroom;
#pragma unroll
      for (int i = 0; i < 16; ++i) largest = fmaxf(largest, exponents[at(i)]);
      largest = fmaxf(largest, __shfl_xor_sync(kWholeWarp, largest, 1));
      const float rise = fmaxf(largest, __shfl_xor_sync(kWholeWarp, largest, 2)) + kHeadroom;
      shift[row] += rise;
#pragma unroll
      for (int i = 0; i < 16; ++i) exponents[at(i)] -= rise;
      if (first) continue;
      const float shrink = power_of_two(-rise);
      sum[row] *= shrink;
#pragma unroll
      for (int i = 0; i < kSums / 2; ++i) out[at(i)] *= shrink;
    }
  }
};

// One warp of the warpgroups that compute.
template <typename L, bool kBiased>
class Worker {
  // A thread's share of a tile of queries, in pairs, and of its result.
  static constexpr int kPairs = L::kWidth / 4;
  static constexpr int kSums = L::kWidth / 2;

 public:
  __device__ Worker(const Args& args, typename L::Shared& shared, int warp)
      : args_(args), shared_(shared), warp_(warp), writer_(args.out) {}

  __device__ void run() {
    int parity = 1;
    for_each_query_block<L>(args_, [&](const Queries& queries) {
      const int place = queries.reversed ? L::kGroups - 1 - warp_ / 4 : warp_ / 4;
      const int tile = queries.first_tile + place;
      const bool present = tile < args_.query_tiles;
      const int steps = present ? queries.steps(args_, tile) : 0;
      uint32_t q[kPairs];
      shared_.queries_loaded.wait(parity ^= 1);
      const uint32_t rows = shared_address(shared_.q[place]) + warp_ % 4 * kWarpRows * kSwizzleBytes;
#pragma unroll
      for (int i = 0; i < L::kWidth / 16; ++i)
        load_matrices(rows + i / 4 * kGroupBytes + swizzled(lane() % 16, i % 4 * 2 + lane() / 16), &q[4 * i]);
      signal(shared_.queries_free);

      float out[kSums] = {};
      Softmax softmax;
      attend(queries, tile, steps, q, softmax, out);
      for (int step = steps; step < queries.steps(args_); ++step, ring_.advance()) {
        shared_.keys_loaded[ring_.index].wait(ring_.parity);
        signal(shared_.keys_free[ring_.index]);
      }
      if (present) finish(queries, tile, softmax, out);
    });
    writer_.finish();
  }

 private:
  __device__ static int lane() { return threadIdx.x % kWarp; }
  // The first of this thread's two rows in a tile; the other is 8 below.
  __device__ int own_row() const { return warp_ % 4 * kWarpRows + lane() / 4; }
  __device__ uint64_t stage(int part) const {
    return tile_descriptor(shared_address(shared_.kv[ring_.index][part]), kGroupBytes);
  }

  __device__ void attend(const Queries& queries, int tile, int steps, uint32_t (&q)[kPairs], Softmax& softmax,
                         float (&out)[kSums]) {
    const int distances = (args_.query_tiles + args_.key_tiles) * kGroupRows - 1;
    const int first_distance =
        queries.head * distances + (args_.query_tiles - tile) * kGroupRows - 1 - own_row() + lane() % 4 * 2;
    // There are no registers for the next scores beside P, so each product is awaited.
#pragma unroll 1
    for (int step = 0; step < steps; ++step, ring_.advance()) {
      float scores[32];
      uint32_t p[16];
      shared_.keys_loaded[ring_.index].wait(ring_.parity);
      begin_products();
      start_scores(q, stage(0), scores);
      commit_products();
      await_products<0>();
      pin(scores);
      add_bias(first_distance + step * kGroupRows, scores);
      hide(queries.length - step * kGroupRows, args_.causal && step == tile, scores);
      softmax.advance(scores, args_.scale, step == 0, p, out);
      pin(out);
      begin_products();
      start_sums(p, stage(1), out);
      commit_products();
      await_products<0>();
      pin(out);
      signal(shared_.keys_free[ring_.index]);
      // CUDA 13.0's assembler gives P the registers of q unless the loop seems to change them.
#pragma unroll
      for (uint32_t& word : q) word ^= args_.zero;
    }
  }

  __device__ static void start_scores(const uint32_t (&q)[kPairs], uint64_t keys, float (&scores)[32]) {
    multiply_bf16_registers_along<false>(scores, q, keys);
#pragma unroll
    for (int i = 1; i < L::kWidth / 16; ++i)
      multiply_bf16_registers_along<true>(scores, &q[4 * i], keys + along(i, kGroupBytes));
  }

  __device__ static void start_sums(const uint32_t (&p)[16], uint64_t values, float (&out)[kSums]) {
#pragma unroll
    for (int i = 0; i < kGroupRows / 16; ++i) multiply_bf16_registers(out, &p[4 * i], values + i * kDown);
  }

  // `distance` is the bias entry of this thread's first score.
  __device__ void add_bias(int distance, float (&scores)[32]) const {
    if constexpr (kBiased) {
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        const float2 bias = Bf16::unpack(__ldg(args_.bias_pairs + distance + 8 * (i / 2 - i % 2)));
        scores[2 * i] += bias.x * args_.bias_scale;
        scores[2 * i + 1] += bias.y * args_.bias_scale;
      }
    }
  }

  // Hides the keys from `length` on, and those above the diagonal.
  __device__ void hide(int length, bool diagonal, float (&scores)[32]) const {
    if (length >= kGroupRows && !diagonal) return;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const int visible = (diagonal ? min(length, own_row() + 8 * row + 1) : length) - lane() % 4 * 2;
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        if (i / 2 * 8 + i % 2 >= visible) scores[i / 2 * 4 + 2 * row + i % 2] = -INFINITY;
      }
    }
  }

  __device__ void finish(const Queries& queries, int tile, const Softmax& softmax, float (&out)[kSums]) {
    const int group = warp_ / 4;
    const int64_t stats_tile =
        int64_t{queries.sample * args_.heads + queries.head} * args_.query_tiles + tile;
    float inverse[2];
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float sum = warp_sum<4>(softmax.sum[row]);
      inverse[row] = sum == 0 ? 0 : __fdividef(1, sum);
      if (lane() % 4 == 0)
        args_.stats[stats_tile * kGroupRows + own_row() + 8 * row] =
            softmax.shift[row] * (1 / kLog2E) + __logf(sum);
    }
#pragma unroll
    for (int i = 0; i < kSums; i += 2)
      Packed<DType::bf16>::round(out[i] * inverse[i / 2 % 2], out[i + 1] * inverse[i / 2 % 2], &out[i]);
    const int row = (queries.sample * args_.query_tiles + tile) * kGroupRows;
    const int col = queries.head * L::kWidth;
#pragma unroll
    for (int i = 0; i < L::kPanels; ++i) {
      ResultWriter::write_wide(args_.out.wide, shared_address(shared_.out[group]), &out[32 * i], row,
                               col + i * kPanel);
    }
    if (args_.out.slot == nullptr) return;
    const auto codes = [&](int panel) { return shared_address(shared_.codes[group][panel]); };
    sync_threads(1 + group, kWarpgroup);  // the last result has been read
#pragma unroll
    for (int i = 0; i < L::kPanels; ++i) writer_.stage_codes(codes(i), &out[32 * i]);
    sync_threads(1 + group, kWarpgroup);
#pragma unroll
    for (int i = 0; i < L::kPanels; ++i) writer_.write_codes(codes(i), row, col + i * kPanel);
  }

  const Args& args_;
  typename L::Shared& shared_;
  int warp_;
  ResultWriter writer_;
  RingPosition<L::kStages> ring_;
};

template <typename L, bool kBiased>
__global__ void __launch_bounds__(L::kThreads, 1) attention_kernel(const __grid_constant__ Args args) {
  extern __shared__ __align__(1024) std::byte attention_memory[];
  auto& shared = *reinterpret_cast<typename L::Shared*>(attention_memory);
  if (threadIdx.x == 0) {
    for (int stage = 0; stage < L::kStages; ++stage) {
      shared.keys_loaded[stage].init(1);
      shared.keys_free[stage].init(L::kWorkerWarps);
    }
    shared.queries_loaded.init(1);
    shared.queries_free.init(L::kWorkerWarps);
    fence_async_proxy();
  }
  __syncthreads();
  const int warp = __shfl_sync(kWholeWarp, threadIdx.x / kWarp, 0);
  if (warp < L::kWorkerWarps) {
    take_registers<L::kWorkerRegisters>();
    Worker<L, kBiased>(args, shared, warp).run();
  } else {
    give_up_registers<32>();
    if (warp == L::kWorkerWarps) load_blocks<L>(args, shared);
  }
}

__global__ void pair_bias_kernel(const uint16_t* bias, int count, uint32_t* pairs) {
  const auto i = static_cast<int>(global_thread());
  if (i < count) pairs[i] = bias[i] | uint32_t{bias[min(i + 1, count - 1)]} << 16;
}

template <typename L, bool kBiased>
void start(const Launch& launch, const Attention& op) {
  const AttentionInputs& in = op.in;
  const auto query_blocks = static_cast<int>(ceil_div(in.queries(), L::kGroups * kGroupRows));
  const int units_per_head = in.causal ? (query_blocks + 1) / 2 : query_blocks;
  auto* bias_pairs = launch.scratch.as<uint32_t>();
  if (kBiased) pair_bias(launch, in.bias, bias_pairs);
  const Args args{tensor_map(in.q, kGroupRows),
                  tensor_map(in.k, kGroupRows),
                  tensor_map(in.v, kGroupRows),
                  Sink(op.out),
                  op.stats.as<float>(),
                  in.key_lengths.as<int32_t>(),
                  bias_pairs,
                  static_cast<int>(in.heads),
                  static_cast<int>(in.heads / in.kv_heads()),
                  static_cast<int>(in.queries() / kGroupRows),
                  static_cast<int>(in.keys() / kGroupRows),
                  query_blocks,
                  static_cast<int>(in.batch * in.heads) * units_per_head,
                  units_per_head,
                  in.scale * kLog2E,
                  1 / in.scale,
                  in.causal};
  const auto kernel = attention_kernel<L, kBiased>;
  constexpr int kBytes = sizeof(typename L::Shared);
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kBytes),
        "cudaFuncSetAttribute");
  kernel<<<std::min(launch.multiprocessors, args.units), L::kThreads, kBytes, launch.stream>>>(args);
}

}  // namespace

void pair_bias(const Launch& launch, const Tensor& bias, uint32_t* pairs) {
  pair_bias_kernel<<<blocks_for(bias.size(), 256), 256, 0, launch.stream>>>(
      bias.as<uint16_t>(), static_cast<int>(bias.size()), pairs);
}

bool takes(const Attention& op) { return takes_inputs(op.in, kGroupRows, {op.out.wide}); }

void run(const Launch& launch, const Attention& op) {
  if (op.in.head_dim() == 2 * kPanel) return start<Layout<2 * kPanel>, false>(launch, op);
  op.in.bias ? start<Layout<kPanel>, true>(launch, op) : start<Layout<kPanel>, false>(launch, op);
}

}  // namespace quaver::cuda::fast
