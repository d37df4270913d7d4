#include "kernels/cuda/common/warp_product.cuh"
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
template <int kHeadWidth, Masking kMasking>
struct Layout {
  static constexpr int kWidth = kHeadWidth;
  static constexpr bool kBounded = kMasking != Masking::regular;
  static constexpr bool kDrops = kMasking == Masking::dropping;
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
    UnitQueue queue;
  };
};

// Lengths are counted in tiles of 64. To the bounded kernels, all rows are one sample.
struct Args {
  CUtensorMap q, k, v;
  Sink out;
  float* stats;
  const int32_t* key_lengths;
  BiasPairs bias;
  int heads, heads_per_key_head, query_tiles, key_tiles;
  int query_blocks;
  RegularOrder order;
  UnitCounter counter;
  float scale;  // of scores, for base 2
  float bias_scale;
  bool causal;
  BoundedArgs bounded;
  int zero = 0;
};

// Some tiles of one head's queries, one for each warpgroup. The last may lie past the head's end.
struct Queries {
  int sample, head, first_tile, last_tile;
  int length;                // of the keys, if regular
  bool reversed;             // the last warpgroup has the first tile
  int first_step, end_step;  // the tiles of keys that any of them sees

  __device__ int regular_steps(const Args& args, int tile) const {
    const int visible = (length + kGroupRows - 1) / kGroupRows;
    return args.causal ? min(visible, tile + 1) : visible;
  }
};

// Heads go from the last to the first, for the reason given at block_from_last. A unit's second block is
// reversed, so that under a causal mask all warpgroups have the same work.
template <typename L>
struct RegularUnits {
  // {sample, head, its blocks, the keys' length}
  __device__ static int4 describe(const Args& args, int index) {
    const int2 unit = args.order.at(index);
    const int head = args.order.heads - 1 - unit.x;
    const int sample = head / args.heads;
    const int keys = args.key_tiles * kGroupRows;
    return {sample, head % args.heads, unit.y,
            args.key_lengths != nullptr ? min(keys, args.key_lengths[sample]) : keys};
  }

  template <typename Body>
  __device__ static void run(const Args& args, const int4& unit, bool /*odd*/, Body& body) {
    args.order.for_each_block(unit.z, [&](int from_last, bool second) {
      const int tile = (args.query_blocks - 1 - from_last) * L::kGroups;
      Queries queries{unit.x, unit.y, tile, tile + L::kGroups - 1, unit.w, second};
      queries.end_step = queries.regular_steps(args, queries.last_tile);
      body(queries);
    });
  }
};

// They go from the last to the first too, which in one long sample is also the longest first.
template <typename L>
struct BoundedUnits {
  // {first tile, head, first step, end step}
  __device__ static int4 describe(const Args& args, int index) {
    const int2 unit = unit_at<8>(args.counter.units - 1 - index, args.query_blocks, args.heads);
    const int tile = unit.x * L::kGroups;
    const int own = min(tile + static_cast<int>(threadIdx.x) % kWarp % L::kGroups, args.query_tiles - 1);
    const int4 steps = __ldg(args.bounded.bounds.query_tiles + own);
    const int end = __reduce_max_sync(kWholeWarp, steps.y);
    return {tile, unit.y, min(__reduce_min_sync(kWholeWarp, steps.x), end), end};
  }

  template <typename Body>
  __device__ static void run(const Args& /*args*/, const int4& unit, bool odd, Body& body) {
    body(Queries{0, unit.y, unit.x, unit.x + L::kGroups - 1, 0, odd, unit.z, unit.w});
  }
};

template <typename L, bool kLeads, typename Body>
__device__ void for_each_query_block(const Args& args, typename L::Shared& shared, Body body) {
  using Units = std::conditional_t<L::kBounded, BoundedUnits<L>, RegularUnits<L>>;
  const auto run = [&](const int4& unit, bool odd = false) { Units::run(args, unit, odd, body); };
  if constexpr (kLeads) {
    shared.queue.lead(
        args.counter, [&](int index) { return Units::describe(args, index); }, run);
  } else {
    shared.queue.follow(run);
  }
}

// A whole warp runs it.
template <typename L>
__device__ void load_blocks(const Args& args, typename L::Shared& shared) {
  constexpr int kHeadBytes = L::kPanels * kGroupBytes;
  RingPosition<L::kStages> ring;
  int parity = 0;
  for_each_query_block<L, true>(args, shared, [&](const Queries& queries) {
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
    for (int step = queries.first_step; step < queries.end_step; ++step, ring.advance()) {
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
//
// The shift is the largest of the first scores that a row sees. It moves again only if P grows huge, which
// the sums show at no cost. Nothing is lost meanwhile, as BF16 has the range.
struct Softmax {
  float shift[2] = {};
  float sum[2] = {};

  // `drop(i, low, high)` may clear the i-th pair, after it has been summed. If the warp must move a shift
  // first, it returns false and changes nothing but `p`; `moved` says that it just has.
  template <typename Drop>
  __device__ bool weigh(const float (&scores)[32], float scale, bool moved, Drop drop, uint32_t (&p)[16]) {
    constexpr float kHuge = 0x1p32F;
    float terms[2];
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      float low = power_of_two(scores[2 * i] * scale - shift[i % 2]);
      float high = power_of_two(scores[2 * i + 1] * scale - shift[i % 2]);
      terms[i % 2] = ((i < 2 ? sum[i] : terms[i % 2]) + low) + high;
      drop(i, low, high);
      p[i] = Bf16::pack(low, high);
    }
    if (__any_sync(kWholeWarp, !moved && (terms[0] > kHuge || terms[1] > kHuge))) return false;
    sum[0] = terms[0];
    sum[1] = terms[1];
    return true;
  }

  // `first` says for each row whether these are the first scores that it sees.
  template <int kSums>
  __device__ void move_shift(const float (&scores)[32], float scale, const bool (&first)[2],
                             float (&out)[kSums]) {
    float shrink[2];
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float largest = -INFINITY;
#pragma unroll
      for (int i = 0; i < 16; ++i) largest = fmaxf(largest, scores[i / 2 * 4 + 2 * row + i % 2]);
      largest = fmaxf(largest, __shfl_xor_sync(kWholeWarp, largest, 1));
      largest = fmaxf(largest, __shfl_xor_sync(kWholeWarp, largest, 2)) * scale;
      const float before = shift[row];
      shift[row] = first[row] ? largest : fmaxf(largest, before);
      shrink[row] = first[row] ? 1 : power_of_two(before - shift[row]);
    }
    if (__all_sync(kWholeWarp, first[0] && first[1])) return;
    sum[0] *= shrink[0];
    sum[1] *= shrink[1];
#pragma unroll
    for (int i = 0; i < kSums; ++i) out[i] *= shrink[i / 2 % 2];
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
      : args_(args), shared_(shared), warp_(warp), lane_(threadIdx.x % kWarp), writer_(args.out) {
    asm volatile("" : "+r"(lane_));  // or else the thread's index is read again and again, which is slow
  }

  __device__ void run() {
    int parity = 1;
    for_each_query_block<L, false>(args_, shared_, [&](const Queries& queries) {
      const int place = queries.reversed ? L::kGroups - 1 - warp_ / 4 : warp_ / 4;
      const int tile = queries.first_tile + place;
      const bool present = tile < args_.query_tiles;
      const int4 steps = steps_of(queries, tile, present);
      uint32_t q[kPairs];
      shared_.queries_loaded.wait(parity ^= 1);
      const uint32_t rows = shared_address(shared_.q[place]) + warp_ % 4 * kWarpRows * kSwizzleBytes;
#pragma unroll
      for (int i = 0; i < L::kWidth / 16; ++i)
        load_matrices(rows + i / 4 * kGroupBytes + swizzled(lane() % 16, i % 4 * 2 + lane() / 16), &q[4 * i]);
      signal(shared_.queries_free);

      float out[kSums] = {};
      Softmax softmax;
      if constexpr (L::kBounded) pass_over(queries.first_step, steps.x);
      attend(queries, tile, steps, q, softmax, out);
      pass_over(steps.y, queries.end_step);
      if (present) finish(queries, tile, softmax, out);
    });
    writer_.finish();
  }

 private:
  __device__ int lane() const { return lane_ % kWarp; }
  // The first of this thread's two rows in a tile; the other is 8 below.
  __device__ int own_row() const { return warp_ % 4 * kWarpRows + lane() / 4; }
  __device__ uint64_t stage(int part) const {
    return tile_descriptor(shared_address(shared_.kv[ring_.index][part]), kGroupBytes);
  }

  // A tile's range of steps within its block's, and if bounded, the range of those that need no mask.
  __device__ int4 steps_of(const Queries& queries, int tile, bool present) const {
    if constexpr (!L::kBounded) return {0, present ? queries.regular_steps(args_, tile) : 0, 0, 0};
    int4 steps = present ? __ldg(args_.bounded.bounds.query_tiles + tile) : int4{INT_MAX, 0, 0, 0};
    steps.x = min(steps.x, queries.end_step);
    steps.y = max(steps.y, steps.x);
    return uniform(steps);
  }

  // Lets go of keys that only other warpgroups see.
  __device__ void pass_over(int first, int end) {
#pragma unroll 1
    for (int step = first; step < end; ++step, ring_.advance()) {
      shared_.keys_loaded[ring_.index].wait(ring_.parity);
      signal(shared_.keys_free[ring_.index]);
    }
  }

  __device__ void attend(const Queries& queries, int tile, const int4& steps, uint32_t (&q)[kPairs],
                         Softmax& softmax, float (&out)[kSums]) {
    const BoundedArgs& bounded = args_.bounded;
    const int row = tile * kGroupRows + own_row();
    const int first_distance = args_.bias.entry(queries.head, row, lane() % 4 * 2);
    uint32_t factors[2] = {};
#pragma unroll
    for (int i = 0; L::kDrops && i < 2 && steps.x < steps.y; ++i)
      factors[i] = bounded.query_word(row + 8 * i, queries.head) * FactoredDraws::kSpread;
      // There are no registers for the next scores beside P, so each product is awaited.
#pragma unroll 1
    for (int step = steps.x; step < steps.y; ++step, ring_.advance()) {
      float scores[32];
      uint32_t p[16];
      uint4 words[2];
      const auto load_words = [&](int at) {
#pragma unroll
        for (int i = 0; L::kDrops && i < 2; ++i)
          words[i] =
              __ldg(reinterpret_cast<const uint4*>(bounded.bounds.key_words) + at * 8 + i * 4 + lane() % 4);
      };
      load_words(step);
      const auto drop = [&](int i, float& low, float& high) {
        if constexpr (L::kDrops) {
          if (bounded.drops_first(factors[i % 2], word_of(words[i / 8], i / 2 % 4))) low = 0;
          if (bounded.drops_second(factors[i % 2], word_of(words[i / 8], i / 2 % 4))) high = 0;
        }
      };
      shared_.keys_loaded[ring_.index].wait(ring_.parity);
      begin_products();
      start_scores(q, stage(0), scores);
      commit_products();
      await_products<0>();
      pin(scores);
      const auto weigh = [&](int at, bool again) {
        if (again) load_words(at);
        add_bias(first_distance + at * kGroupRows, scores);
        bool first[2] = {!L::kBounded && at == 0, !L::kBounded && at == 0};
        if constexpr (!L::kBounded) {
          hide(queries.length - at * kGroupRows, args_.causal && at == tile, scores);
        } else if (at < steps.z || at >= steps.w) {
          hide_by_bounds(row, at * kGroupRows, first, scores);
        }
        if (again || (L::kBounded ? __any_sync(kWholeWarp, first[0] || first[1]) : first[0]))
          softmax.move_shift(scores, args_.scale, first, out);
        return softmax.weigh(scores, args_.scale, again, drop, p);
      };
      if (__builtin_expect(!weigh(step, false), 0)) {
        score_again(q, scores);
        // The zero keeps the compiler from holding on to what the first try worked out.
        weigh(step + args_.zero, true);
      }
      pin(out);
      begin_products();
      start_sums(p, stage(1), out);
      commit_products();
      await_products<0>();
      pin(out);
      signal(shared_.keys_free[ring_.index]);
    }
  }

  __device__ static void start_scores(const uint32_t (&q)[kPairs], uint64_t keys, float (&scores)[32]) {
    multiply_bf16_registers_along<false>(scores, q, keys);
#pragma unroll
    for (int i = 1; i < L::kWidth / 16; ++i)
      multiply_bf16_registers_along<true>(scores, &q[4 * i], keys + along(i, kGroupBytes));
  }

  // The registers do not keep the scores beside P, and only this warp may need them again.
  __device__ void score_again(const uint32_t (&q)[kPairs], float (&scores)[32]) const {
    // The shuffle keeps the compiler from working out these addresses in every step.
    const uint32_t own = __shfl_sync(
        kWholeWarp, shared_address(shared_.kv[ring_.index][0]) + swizzled(lane() % 8, lane() / 8), lane());
#pragma unroll
    for (float& score : scores) score = 0;
#pragma unroll
    for (int i = 0; i < L::kWidth / 32; ++i) {
#pragma unroll
      for (int run = 0; run < kGroupRows / 8; ++run) {
        uint32_t k[4];
        load_matrices((own ^ i % 2 * 64) + i / 2 * kGroupBytes + 8 * run * kSwizzleBytes, k);
        multiply_in_warp(&scores[4 * run], &q[8 * i], k[0], k[1]);
        multiply_in_warp(&scores[4 * run], &q[8 * i + 4], k[2], k[3]);
      }
    }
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
        const float2 bias = Bf16::unpack(__ldg(args_.bias.pairs + distance + 8 * (i / 2 - i % 2)));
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

  __device__ void hide_by_bounds(int row, int first_key, bool (&first)[2], float (&scores)[32]) const {
    uint32_t visible[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int2 keys = __ldg(reinterpret_cast<const int2*>(args_.bounded.bounds.queries + row + 8 * i));
      first[i] = keys.x < keys.y && static_cast<uint32_t>(keys.x - first_key) < kGroupRows;
      visible[i] = columns_within<kGroupRows>(keys.x - first_key, keys.y - first_key, lane());
    }
    if (__all_sync(kWholeWarp, (visible[0] & visible[1]) == 0xFFFF)) return;
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      if ((visible[i / 2 % 2] & 1U << (i / 4 * 2 + i % 2)) == 0) scores[i] = -INFINITY;
    }
  }

  __device__ void finish(const Queries& queries, int tile, const Softmax& softmax, float (&out)[kSums]) {
    const int group = warp_ / 4;
    const int row = (queries.sample * args_.query_tiles + tile) * kGroupRows;
    const int rows = L::kBounded ? args_.bounded.query_rows - row : INT_MAX;
    const int64_t stats_tile =
        int64_t{queries.sample * args_.heads + queries.head} * args_.query_tiles + tile;
    float inverse[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int own = own_row() + 8 * i;
      const float sum = warp_sum<4>(softmax.sum[i]);
      inverse[i] = sum == 0 ? 0 : __fdividef(L::kDrops ? args_.bounded.survivor_scale : 1, sum);
      const int64_t index = L::kBounded ? args_.bounded.stat_index(row + own, queries.head, args_.heads)
                                        : stats_tile * kGroupRows + own;
      if (lane() % 4 == 0 && own < rows) args_.stats[index] = softmax.shift[i] * (1 / kLog2E) + __logf(sum);
    }
#pragma unroll
    for (int i = 0; i < kSums; i += 2)
      Packed<DType::bf16>::round(out[i] * inverse[i / 2 % 2], out[i + 1] * inverse[i / 2 % 2], &out[i]);
    const int col = queries.head * L::kWidth;
#pragma unroll
    for (int i = 0; i < L::kPanels; ++i) {
      ResultWriter::write_wide(args_.out.wide, shared_address(shared_.out[group]), &out[32 * i], row,
                               col + i * kPanel, rows);
    }
    if (args_.out.slot == nullptr) return;
    const auto codes = [&](int panel) { return shared_address(shared_.codes[group][panel]); };
    sync_threads(1 + group, kWarpgroup);  // the last result has been read
#pragma unroll
    for (int i = 0; i < L::kPanels; ++i) writer_.stage_codes(codes(i), &out[32 * i]);
    sync_threads(1 + group, kWarpgroup);
#pragma unroll
    for (int i = 0; i < L::kPanels; ++i)
      writer_.write_codes(ResultWriter::read_codes(codes(i)), row, col + i * kPanel, rows);
  }

  const Args& args_;
  typename L::Shared& shared_;
  int warp_;
  uint32_t lane_;
  ResultWriter writer_;
  RingPosition<L::kStages> ring_;
};

template <typename L, bool kBiased>
__global__ void __launch_bounds__(L::kThreads, 1) attention_kernel(const __grid_constant__ Args args) {
  auto& shared = lone_shared_memory<typename L::Shared>();
  if (threadIdx.x == 0) {
    for (int stage = 0; stage < L::kStages; ++stage) {
      shared.keys_loaded[stage].init(1);
      shared.keys_free[stage].init(L::kWorkerWarps);
    }
    shared.queries_loaded.init(1);
    shared.queries_free.init(L::kWorkerWarps);
    shared.queue.init(L::kWorkerWarps);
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

// A tile or block of keys that is visited holds a key that some query of the step sees.
constexpr int kBiasMargin = 512;

__global__ void pair_bias_kernel(const uint16_t* bias, int count, uint32_t* pairs) {
  const int i = static_cast<int>(global_thread()) - kBiasMargin;
  const auto entry = [&](int at) { return uint32_t{bias[min(max(at, 0), count - 1)]}; };
  if (i < count + kBiasMargin) pairs[i] = entry(i) | entry(i + 1) << 16;
}

template <typename L, bool kBiased>
void start(const Launch& launch, const Attention& op) {
  const AttentionInputs& in = op.in;
  const int64_t samples = L::kBounded ? 1 : in.batch;
  const auto query_blocks = static_cast<int>(ceil_div(in.q.rows / samples, L::kGroups * kGroupRows));
  const RegularOrder order(launch, samples * in.heads, query_blocks, in.causal && !L::kBounded);
  Tensor scratch = launch.scratch;
  const Args args{tensor_map(in.q, kGroupRows),
                  tensor_map(in.k, kGroupRows),
                  tensor_map(in.v, kGroupRows),
                  Sink(op.out),
                  op.stats.as<float>(),
                  in.key_lengths.as<int32_t>(),
                  kBiased ? BiasPairs(launch, in, scratch) : BiasPairs(),
                  static_cast<int>(in.heads),
                  static_cast<int>(in.heads / in.kv_heads()),
                  static_cast<int>(ceil_div(in.q.rows / samples, kGroupRows)),
                  static_cast<int>(ceil_div(in.k.rows / samples, kGroupRows)),
                  query_blocks,
                  order,
                  {launch.counter, order.units()},
                  in.scale * kLog2E,
                  1 / in.scale,
                  in.causal,
                  L::kBounded ? BoundedArgs(launch, in, false, scratch) : BoundedArgs()};
  const auto kernel = attention_kernel<L, kBiased>;
  constexpr int kBytes = sizeof(typename L::Shared);
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kBytes),
        "cudaFuncSetAttribute");
  kernel<<<std::min(launch.multiprocessors, args.counter.units), L::kThreads, kBytes, launch.stream>>>(args);
}

}  // namespace

BiasPairs::BiasPairs(const Launch& launch, const AttentionInputs& in, Tensor& scratch)
    : per_head(static_cast<int>(in.bias.size() / in.heads)), centre(static_cast<int>(in.longest()) - 1) {
  const int64_t words = in.bias.size() + 2 * kBiasMargin;
  uint32_t* first = take<uint32_t>(scratch, words) + kBiasMargin;
  pair_bias_kernel<<<blocks_for(words, 256), 256, 0, launch.stream>>>(
      in.bias.as<uint16_t>(), static_cast<int>(in.bias.size()), first);
  pairs = first;
}

void run(const Launch& launch, Kernel kernel, const Attention& op) {
  with_variant(kernel, op.in, [&]<int kWidth, Masking kMasking, bool kBiased>() {
    start<Layout<kWidth, kMasking>, kBiased>(launch, op);
  });
}

}  // namespace quaver::cuda::fast
