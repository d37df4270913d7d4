#include "kernels/cuda/sm90/fast_attention.h"
#include "kernels/cuda/sm90/fast_attention_helpers.cuh"
#include "kernels/cuda/sm90/fast_attention_results.cuh"

// Attention's backward pass, as a persistent kernel.
//
// A block holds 128 keys, 64 in each of two warpgroups, and streams blocks of queries past them. All
// products are taken transposed, keys down and queries across, so that P and dS feed the sums for dv and dk
// straight from registers. dq needs the dS of both warpgroups, so it goes through shared memory and is
// computed one step late: neither warpgroup then waits for the other, and one's exponentials overlap the
// other's products. The softmax's shift and dout . out are subtracted within the products. TMA adds each
// block's share to dq in place, in BF16. Helper warps read the same dS for the bias's gradient, so that no
// sample's is ever stored.
namespace quaver::cuda::fast {
namespace {

using namespace grad;

constexpr int kTurnBarriers = 3;  // the first of two; 1 and 2 are the warpgroups' own

// One warp of the two warpgroups that compute.
template <typename L, bool kBiased, bool kPadded>
class Worker {
  // A thread's share of a step's scores, in pairs, and of a block's dk or dv.
  static constexpr int kPairs = L::kQueries / 4;
  static constexpr int kSums = L::kWidth / 2;
  // A step then starts the next one's scores before it hands over dq. That takes more registers, and the
  // other variants measure no faster for it.
  static constexpr bool kLooksAhead = !L::kBounded && L::kPanels == 1 && !kBiased;

 public:
  __device__ Worker(const Args& args, typename L::Shared& shared, int warp)
      : args_(args), shared_(shared), warp_(warp), lane_(threadIdx.x % kWarp), writer_(args.dkv) {
    asm volatile("" : "+r"(lane_));  // or else each step reads the thread's index again, which is slow
  }

  __device__ void run() {
    if (group() == 1) pass_turn();
    for_each_key_block<L>(args_, shared_, [&](const Keys& keys) {
      float dk[kSums] = {}, dv[kSums] = {};
      if (keys.visible > 0) {
        shared_.keys_loaded[key_ring_.index].wait(key_ring_.parity);
        const int last_head = (keys.kv_head + 1) * (args_.heads / args_.kv_heads) - 1;
        float scores[2 * kPairs];
        if constexpr (kLooksAhead) {
          begin_scores(scores);
          await_products<0>();
          pin(scores);
        }
        for_each_query_block(args_, keys, [&](int head, int block) {
          step({args_.causal ? block * L::kQueries - keys.block * kBlock : kBlock, keys.visible,
                keys.distance(args_, head, block), head == last_head && block == keys.end_query_block - 1,
                keys.block * kBlock, block * L::kQueries},
               scores, dk, dv);
        });
        key_ring_.advance();
      }
#pragma unroll
      for (int i = 0; i < kSums; ++i) dv[i] *= args_.inverse_scale;
      if (args_.angles != nullptr) turn_back(keys, dk);
      write_keys(keys, dk, dv);
    });
    float dq[32];
    await_late_ds();
    begin_products();
    start_late_dq(dq);
    commit_products();
    await_products<0>();
    hand_over(dq, ring_.index);
    writer_.finish();
  }

 private:
  // Where a step's scores lie.
  struct Place {
    int lead;  // of the first query over the first key; the causal mask matters below kBlock
    int visible_keys;
    int distance;
    bool last;                   // of these keys
    int first_key, first_query;  // rows, if bounded
  };
  // The biases of a thread's scores, two queries a word. Its lower row has them one word later.
  static constexpr int kBiasWords = kBiased ? kBlock / 8 + 1 : 1;

  // A list of 16-bit terms, for this thread's queries: a pair a word. They are asked for in order.
  class OwnWords {
   public:
    __device__ OwnWords(const uint16_t* terms, int lane)
        : address_(shared_address(terms) + lane % 4 * 16), next_(load_shared(address_)) {}

    __device__ uint32_t of(int i) {
      if (i % 8 == 0) four_ = next_;
      if (i % 8 == 4 && i + 4 < kPairs) next_ = load_shared(address_ + (i + 4) * 8);
      return word_of(four_, i / 2 % 4);
    }

   private:
    uint32_t address_;
    uint4 next_, four_;
  };

  __device__ int group() const { return warp_ / 4; }
  __device__ int own_key() const { return warp_ * kWarpRows + lane_ / 4; }

  // Turns at the exponentials keep the warpgroups out of step. Those that look ahead do better without.
  __device__ void take_turn() const {
    if (!kLooksAhead) sync_threads(kTurnBarriers + group(), 2 * kWarpgroup);
  }
  __device__ void pass_turn() const {
    if (!kLooksAhead) arrive_at(kTurnBarriers + 1 - group(), 2 * kWarpgroup);
  }

  __device__ void step(const Place& place, float (&scores)[2 * kPairs], float (&dk)[kSums],
                       float (&dv)[kSums]) {
    const int stage = ring_.index;
    const uint64_t q = tile_descriptor(shared_address(shared_.q_dout[stage]), L::kQueryPanelBytes);
    const uint64_t dout = q + kTileBytes / 16;
    float dp[2 * kPairs], dq[32];
    uint32_t p[kPairs], ds[kPairs], bias[kBiasWords];

    if constexpr (kBiased) {
      const uint32_t* first = args_.bias.pairs + (place.distance + own_key() - lane_ % 4 * 2 - 1);
#pragma unroll
      for (int i = 0; i < kBiasWords; ++i) bias[i] = __ldg(first + 8 * (1 - i));
    }
    int2 seen[2];
    if constexpr (L::kBounded) load_bounds(place, seen);
    kLooksAhead ? begin_products() : begin_scores(scores);
    start_scores(dp, shared_.v, dout, 1);
    const bool edge = L::kBounded && is_edge(place, seen);
    uint32_t key_words[2];
#pragma unroll
    for (int i = 0; L::kDrops && i < 2; ++i)
      key_words[i] = __ldg(args_.bounded.bounds.key_words + place.first_key + word_index(own_key()) + 2 * i);
    if (!kLooksAhead) await_products<1>();
    take_turn();
    pin(scores);
    if (edge) hide_by_bounds(place, scores);
    probabilities(scores, place, bias, dropper(key_words), p);
    pass_turn();

    const auto start_dv = [&] {
#pragma unroll
      for (int i = 0; i < kPairs / 4; ++i) multiply_bf16_registers(dv, &p[4 * i], dout + i * kDown);
    };
    if (!kLooksAhead) await_late_ds();
    begin_products();
    if (!kLooksAhead) start_late_dq(dq);
    // dS needs P whole, and dv needs it dropped. The registers hold only one of the two, so dv then goes
    // later.
    if constexpr (!L::kDrops) start_dv();
    commit_products();
    await_products<1>();
    pin(dp);
    if (place.last) signal(shared_.values_free);
    score_gradients(dp, p, ds);

    if (kLooksAhead) await_late_ds();
    begin_products();
    if constexpr (L::kDrops) start_dv();
#pragma unroll
    for (int i = 0; i < kPairs / 4; ++i) multiply_bf16_registers(dk, &ds[4 * i], q + i * kDown);
    if (kLooksAhead) start_late_dq(dq);
    commit_products();
    if constexpr (kBiased) await_helpers();
#pragma unroll
    for (int i = 0; i < kPairs / 4; ++i) {
      store_rows(shared_address(shared_.ds[stage][i / 4]) + warp_ * kWarpRows * kSwizzleBytes, i % 4,
                 &ds[4 * i]);
    }
    await_products<1>();
    const int read_keys = late_keys_;
    late_keys_ = key_ring_.index;
    ring_.advance();
    const auto send_dq = [&] {
      hand_over(dq, stage);
      if (read_keys != key_ring_.index) signal(shared_.keys_free[read_keys]);
    };
    if constexpr (!kLooksAhead) {
      send_dq();
      await_products<0>();
      release_queries(stage);
    } else if (place.last) {
      await_products<0>();
      release_queries(stage);
      send_dq();
#pragma unroll
      for (float& score : scores) score = 0;  // or else the old ones would be kept
    } else {
      begin_scores(scores);
      await_products<1>();
      release_queries(stage);
      send_dq();
      await_products<0>();
      pin(scores);
    }
    pin(dk);
    pin(dv);
  }

  __device__ void begin_scores(float (&scores)[2 * kPairs]) const {
    shared_.queries_loaded[ring_.index].wait(ring_.parity);
    begin_products();
    start_scores(scores, shared_.k[key_ring_.index],
                 tile_descriptor(shared_address(shared_.q_dout[ring_.index]), L::kQueryPanelBytes), 0);
  }

  // With dropout every lane arrives, as each has read the terms itself: racecheck accepts no arrival on its
  // behalf.
  __device__ void release_queries(int stage) const {
    L::kDrops ? shared_.queries_free[stage].arrive() : signal(shared_.queries_free[stage]);
  }

  // The products of this warpgroup's keys with q, or of its values with dout, less the `offset`-th of
  // Offsets.
  __device__ void start_scores(float (&scores)[2 * kPairs], const void* block, uint64_t queries,
                               int offset) const {
    // The zero stops the assembler from keeping every descriptor between steps, and spilling for it.
    const uint64_t own =
        tile_descriptor(shared_address(block) + group() * kGroupBytes + ring_.index * args_.zero);
#pragma unroll
    for (int i = 0; i < L::kWidth / 16; ++i)
      multiply_bf16(scores, own + along(i, kTileBytes), queries + along(i, L::kQueryPanelBytes), i > 0);
    multiply_bf16(scores, narrow_descriptor(shared_address(shared_.pickers[offset]), 0),
                  narrow_descriptor(shared_address(shared_.terms[ring_.index].offsets), 8 * sizeof(Offsets)),
                  true);
    commit_products();
  }

  // The ranges of the queries that see this thread's two keys.
  __device__ void load_bounds(const Place& place, int2 (&seen)[2]) const {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      // Volatile, or else the compiler keeps the first load's registers for the second.
      asm volatile("ld.global.nc.v2.b32 {%0, %1}, [%2];"
                   : "=r"(seen[i].x), "=r"(seen[i].y)
                   : "l"(args_.bounded.bounds.keys + place.first_key + own_key() + 8 * i));
    }
  }

  __device__ static bool is_edge(const Place& place, const int2 (&seen)[2]) {
    return __any_sync(kWholeWarp, max(seen[0].x, seen[1].x) > place.first_query ||
                                      min(seen[0].y, seen[1].y) < place.first_query + L::kQueries);
  }

  __device__ void hide_by_bounds(const Place& place, float (&scores)[2 * kPairs]) const {
    int2 seen[2];
    load_bounds(place, seen);
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const uint32_t visible = columns_within<L::kQueries>(seen[row].x - place.first_query,
                                                           seen[row].y - place.first_query, lane_);
#pragma unroll
      for (int i = 0; i < kPairs; ++i) {
        if ((visible & 1U << i) == 0) scores[i / 2 * 4 + 2 * row + i % 2] = -INFINITY;
      }
    }
  }

  // A function that marks those of the i-th pair of probabilities that are dropped, by their sign.
  __device__ auto dropper(const uint32_t (&key_words)[2]) const {
    if constexpr (L::kDrops) {
      return [this, words = OwnWords(shared_.terms[ring_.index].words, lane_),
              upper = key_words[0] * FactoredDraws::kSpread,
              lower = key_words[1] * FactoredDraws::kSpread](int i, float& low, float& high) mutable {
        const uint32_t pair = words.of(i);
        if (args_.bounded.drops_first(i % 2 == 0 ? upper : lower, pair)) low = -low;
        if (args_.bounded.drops_second(i % 2 == 0 ? upper : lower, pair)) high = -high;
      };
    } else {
      return [](int, float&, float&) {};
    }
  }

  template <typename Drop>
  __device__ void probabilities(float (&scores)[2 * kPairs], const Place& place,
                                const uint32_t (&bias)[kBiasWords], Drop drop, uint32_t (&p)[kPairs]) const {
    if (!L::kBounded && place.lead < kBlock) {
      const int ahead = own_key() - place.lead - lane_ % 4 * 2;  // its first key, less its first query
#pragma unroll
      for (int i = 0; i < 2 * kPairs; ++i) {
        if (ahead > i / 4 * 8 + i % 2 - i % 4 / 2 * 8) scores[i] = -INFINITY;
      }
    }
    const float scale = args_.scale * kLog2E;
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      float2 exponents = {scores[2 * i] * scale, scores[2 * i + 1] * scale};
      if constexpr (kBiased) {
        const float2 pair = Bf16::unpack(bias[i / 2 + 1 - i % 2]);  // the later query has the lower entry
        exponents = {exponents.x + pair.y * kLog2E, exponents.y + pair.x * kLog2E};
      }
      float low = power_of_two(exponents.x);
      float high = power_of_two(exponents.y);
      drop(i, low, high);
      p[i] = Bf16::pack(low, high);
      if (kPadded && own_key() + i % 2 * 8 >= place.visible_keys) p[i] = 0;
    }
  }

  // dS = P (dP - expected), where dP is 0 for what is dropped. It leaves P dropped.
  __device__ void score_gradients(const float (&dp)[2 * kPairs], uint32_t (&p)[kPairs],
                                  uint32_t (&ds)[kPairs]) const {
    if constexpr (L::kDrops) {
      OwnWords expected(shared_.terms[ring_.index].expected, lane_);
#pragma unroll
      for (int i = 0; i < kPairs; ++i) {
        asm("{.reg .b32 dropped, term; min.bf16x2 dropped, %1, %4; mul.rn.bf16x2 term, dropped, %3;"
            " max.bf16x2 %1, %1, %4; fma.rn.bf16x2 %0, %1, %2, term;}"
            : "=r"(ds[i]), "+r"(p[i])
            : "r"(Bf16::pack(dp[2 * i], dp[2 * i + 1])), "r"(expected.of(i)), "r"(0));
      }
    } else {
#pragma unroll
      for (int i = 0; i < kPairs; ++i)
        asm("mul.rn.bf16x2 %0, %1, %2;" : "=r"(ds[i]) : "r"(p[i]), "r"(Bf16::pack(dp[2 * i], dp[2 * i + 1])));
    }
  }

  // Before the first step there is no late dq. It is computed all the same, from whatever shared memory
  // holds, and not sent; a branch around the products would make the compiler serialise them.
  // The helper publishes a step only once it has sent the one before, so this step's dq buffer is free too.
  __device__ void await_late_ds() const {
    shared_.published[ring_.index ^ 1].wait(ring_.parity ^ ring_.index ^ 1);
  }
  __device__ void await_helpers() const { shared_.sent[ring_.index].wait(ring_.parity ^ 1); }

  __device__ void start_late_dq(float (&dq)[32]) const {
    const uint64_t ds = tile_descriptor(shared_address(shared_.ds[ring_.index ^ 1][L::dq_half(group())]));
    const uint64_t k = tile_descriptor(shared_address(shared_.k[late_keys_][L::dq_panel(group())]));
#pragma unroll
    for (int i = 0; i < kBlock / 16; ++i) multiply_bf16_down(dq, ds + i * kDown, k + i * kDown, i > 0);
  }

  // The signal also says that this warp has read the last step's dS, which the next step overwrites.
  __device__ void hand_over(float (&dq)[32], int stage) const {
    pin(dq);
    store_sums(shared_address(shared_.dq[stage]) + warp_ * kWarpRows * kSwizzleBytes, dq);
    signal(shared_.written[stage]);
  }

  // The rotary embedding's gradient. A thread holds both columns of each pair that turns.
  __device__ void turn_back(const Keys& keys, float (&dk)[kSums]) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = keys.row(args_) + own_key() + 8 * half;
      if (L::kBounded && row >= args_.bounded.key_rows) continue;
      const int position = args_.positions != nullptr ? args_.positions[row] : row % args_.sequence;
      const auto* cosines =
          reinterpret_cast<const float2*>(args_.angles + int64_t{position} * L::kWidth) + lane_ % 4;
      const auto turn = [&](int at, float cosine, float sine) {
        const float first = dk[at];
        dk[at] = first * cosine + dk[at + kSums / 2] * sine;
        dk[at + kSums / 2] = dk[at + kSums / 2] * cosine - first * sine;
      };
#pragma unroll
      for (int i = 0; i < kSums / 2; i += 4) {
        const float2 cosine = __ldg(cosines + i);
        const float2 sine = __ldg(cosines + L::kWidth / 4 + i);
        turn(i + 2 * half, cosine.x, sine.x);
        turn(i + 2 * half + 1, cosine.y, sine.y);
      }
    }
  }

  // They pass through the next step's dq buffer.
  __device__ void write_keys(const Keys& keys, const float (&dk)[kSums], const float (&dv)[kSums]) {
    const uint32_t stage = shared_address(shared_.dq[ring_.index][group()]);
    const int row = keys.row(args_) + group() * kGroupRows;
    const int rows = L::kBounded ? args_.bounded.key_rows - row : INT_MAX;
    const int dv_col = args_.kv_heads * L::kWidth;
    const bool casts = args_.dkv.slot != nullptr;
    const bool casts_dk = casts && !args_.wide_dk;
    await_helpers();
#pragma unroll
    for (int panel = 0; panel < L::kPanels; ++panel) {
      const int col = keys.kv_head * L::kWidth + panel * kPanel;
      if (!casts_dk) ResultWriter::write_wide(args_.dk, stage, &dk[32 * panel], row, col, rows);
      if (!casts) {
        ResultWriter::write_wide(args_.dv, stage, &dv[32 * panel], row, col, rows);
        continue;
      }
      casts_dk ? writer_.stage_codes(stage, &dk[32 * panel]) : sync_threads(1 + group(), kWarpgroup);
      writer_.stage_codes(stage + ResultWriter::kCodeBytes, &dv[32 * panel]);
      sync_threads(1 + group(), kWarpgroup);
      const ResultWriter::Codes codes[] = {ResultWriter::read_codes(stage),
                                           ResultWriter::read_codes(stage + ResultWriter::kCodeBytes)};
      if (args_.dkv_sums != nullptr) {
        const float2 sums[] = {ResultWriter::column_sums(&dk[32 * panel]),
                               ResultWriter::column_sums(&dv[32 * panel])};
        if (casts_dk) ResultWriter::add_to(args_.dkv_sums + col, sums[0]);
        ResultWriter::add_to(args_.dkv_sums + dv_col + col, sums[1]);
      }
      sync_threads(1 + group(), kWarpgroup);
      if (casts_dk) writer_.write_codes(codes[0], row, col, rows);
      writer_.write_codes(codes[1], row, dv_col + col, rows);
    }
  }

  const Args& args_;
  typename L::Shared& shared_;
  int warp_;
  int lane_;
  ResultWriter writer_;
  RingPosition<2> key_ring_, ring_;
  int late_keys_ = 0;  // the buffer that has the last step's keys
};

template <typename L, bool kBiased, bool kPadded>
__global__ void __launch_bounds__(3 * kWarpgroup, 1)
    attention_grad_kernel(const __grid_constant__ Args args) {
  auto& shared = lone_shared_memory<typename L::Shared>();
  if (threadIdx.x < 2) {
    shared.keys_loaded[threadIdx.x].init(1);
    shared.keys_free[threadIdx.x].init(kWorkerWarps);
    if (threadIdx.x == 0) shared.values_free.init(kWorkerWarps);
    if (threadIdx.x == 0) shared.queue.init(kWorkerWarps + (kBiased ? kBiasWarps : 1));
    shared.queries_loaded[threadIdx.x].init(1);
    shared.queries_free[threadIdx.x].init(kWorkerWarps * (L::kDrops ? kWarp : 1));
    shared.written[threadIdx.x].init(kWorkerWarps);
    shared.published[threadIdx.x].init(1);
    shared.sent[threadIdx.x].init(kBiased ? kBiasWarps : 1);
    constexpr uint32_t kHalves = 0x3F003F00;  // as each row is read twice
    for (uint4& row : shared.pickers[threadIdx.x])
      row = threadIdx.x == 0 ? uint4{kHalves, kHalves, 0, 0} : uint4{0, 0, kHalves, kHalves};
    fence_async_proxy();
  }
  __syncthreads();
  const int warp = __shfl_sync(kWholeWarp, threadIdx.x / kWarp, 0);
  if (warp < kWorkerWarps) {
    take_registers<240>();
    Worker<L, kBiased, kPadded>(args, shared, warp).run();
  } else {
    give_up_registers<24>();
    if (warp == kWorkerWarps) return load_blocks<L>(args, shared);
    const int helper = warp - kWorkerWarps - 1;
    if (kBiased || helper == kBiasWarps - 1) follow_steps<L, kBiased>(args, shared, helper);
  }
}

// Three BF16 values whose sum is `value`, and a zero.
__device__ uint2 in_pieces(float value) {
  const uint32_t first = __float_as_uint(value) & 0xFFFF0000;
  const float rest = value - __uint_as_float(first);
  const uint32_t second = __float_as_uint(rest) & 0xFFFF0000;
  return {first >> 16 | second, Bf16::pack(rest - __uint_as_float(second), 0)};
}

// Fills the terms and clears dq. A block takes a step's queries, and a thread a run of one of them.
template <typename L>
__global__ void __launch_bounds__(256)
    prepare_kernel(View out, View dout, View dq, const float* stats, typename L::Terms* terms, int heads,
                   int query_blocks, float scale, const __grid_constant__ BoundedArgs bounded) {
  using Access = Packed<DType::bf16>;
  constexpr int kPasses = 4;
  constexpr int kLanes = L::kWidth / kRun;
  const int head = blockIdx.x % heads;
  const int row_block = block_from_last() / heads;
  const int index = (row_block / query_blocks * heads + head) * query_blocks + row_block % query_blocks;
  const int col = head * L::kWidth + threadIdx.x % kLanes * kRun;
  const auto query = [](int pass) { return pass * (L::kQueries / kPasses) + threadIdx.x / kLanes; };
  const int rows = L::kBounded ? bounded.query_rows - row_block * L::kQueries : INT_MAX;
  uint4 outs[kPasses] = {}, douts[kPasses] = {};
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    if (query(pass) >= rows) continue;
    outs[pass] = Access::load(out, row_block * L::kQueries + query(pass), col);
    douts[pass] = Access::load(dout, row_block * L::kQueries + query(pass), col);
  }
  if (const int own = threadIdx.x; own < L::kQueries) {
    const int row = row_block * L::kQueries + own;
    const int64_t at =
        L::kBounded ? bounded.stat_index(row, head, heads) : int64_t{index} * L::kQueries + own;
    const float stat = own < rows ? stats[at] : 0;
    // A query that sees no key has minus infinity, which its hidden scores must not be taken from.
    const float shift = stat == -INFINITY ? 0 : (logf(scale * bounded.survivor_scale) - stat) / scale;
    // With no survivors it is infinite, and dP's product takes it times zero.
    terms[index].offsets[own].shift = in_pieces(fmaxf(shift, -FLT_MAX / 4));
    if constexpr (L::kDrops) terms[index].words[word_index(own)] = bounded.query_word(row, head);
  }
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    Values a, b, zeros = {};
    Access::unpack(outs[pass], a);
    Access::unpack(douts[pass], b);
    float dot = 0;
#pragma unroll
    for (int i = 0; i < kRun; ++i) dot += a[i] * b[i];
    dot = warp_sum<kLanes>(dot);
    if (threadIdx.x % kLanes == 0) {
      const float expected = !L::kDrops || dot == 0 ? dot : dot / bounded.survivor_scale;
      terms[index].offsets[query(pass)].expected = in_pieces(-expected);
      if constexpr (L::kDrops) terms[index].expected[word_index(query(pass))] = Bf16::pack(expected, 0);
    }
    if (query(pass) < rows) Access::store(dq, row_block * L::kQueries + query(pass), col, zeros);
  }
}

template <typename L, bool kBiased>
void start(const Launch& launch, const AttentionGrad& op, const KeyFinish& finish) {
  const AttentionInputs& in = op.in;
  const int64_t samples = L::kBounded ? 1 : in.batch;
  const auto heads = static_cast<int>(in.heads);
  const auto kv_heads = static_cast<int>(op.dk.cols / L::kWidth);
  const auto query_blocks = static_cast<int>(ceil_div(in.q.rows / samples, L::kQueries));
  const auto key_blocks = static_cast<int>(ceil_div(in.k.rows / samples, kBlock));
  const RegularOrder order(launch, samples * kv_heads, key_blocks, in.causal && !L::kBounded);
  Tensor scratch = launch.scratch;
  const int64_t steps = samples * heads * query_blocks;
  auto* terms = take<typename L::Terms>(scratch, steps);
  const Args args{tensor_map(in.q, L::kQueries),
                  tensor_map(in.k, kBlock),
                  tensor_map(in.v, kBlock),
                  tensor_map(op.dout, L::kQueries),
                  tensor_map(op.dq, kGroupRows),
                  op.dk,
                  op.dv,
                  reinterpret_cast<const float*>(terms),
                  Sink(finish.dkv),
                  finish.dkv.column_sums.as<float>(),
                  finish.wide_dk,
                  finish.back.angles.as<float>(),
                  finish.back.positions.as<int32_t>(),
                  static_cast<int>(finish.back.sequence),
                  in.key_lengths.as<int32_t>(),
                  kBiased ? BiasPairs(launch, in, scratch) : BiasPairs(),
                  op.dbias.as<float>(),
                  heads,
                  kv_heads,
                  query_blocks,
                  key_blocks,
                  static_cast<int>(op.dk.cols / in.k.cols),
                  order,
                  {launch.counter, order.units()},
                  in.scale,
                  1 / in.scale,
                  in.causal,
                  L::kBounded ? BoundedArgs(launch, in, true, scratch) : BoundedArgs()};
  prepare_kernel<L><<<static_cast<unsigned>(steps), 256, 0, launch.stream>>>(
      op.out, op.dout, op.dq, op.stats.as<float>(), terms, heads, query_blocks, in.scale, args.bounded);
  const auto kernel = in.key_lengths ? attention_grad_kernel<L, kBiased, !L::kBounded>
                                     : attention_grad_kernel<L, kBiased, false>;
  constexpr int kBytes = sizeof(typename L::Shared);
  static_assert(kBytes <= kHopper.shared_bytes());
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kBytes),
        "cudaFuncSetAttribute");
  kernel<<<std::min(launch.multiprocessors, args.counter.units), 3 * kWarpgroup, kBytes, launch.stream>>>(
      args);
}

// A thread takes a run of dk, or with a block's y of 1, of dv. `terms` has each query head's, and dk's first.
__global__ void sum_groups_kernel(View terms, View dk, View dv, int64_t rows, int width, int group) {
  using Access = Packed<DType::bf16>;
  const int64_t row = global_thread() / (dk.cols / kRun);
  const int col = static_cast<int>(global_thread() % (dk.cols / kRun)) * kRun;
  if (row >= rows) return;
  const int first = (blockIdx.y * dk.cols + col / width * width) * group + col % width;
  Values sums = {};
#pragma unroll 4
  for (int head = 0; head < group; ++head) {
    Values term;
    Access::unpack(Access::load(terms, row, first + head * width), term);
#pragma unroll
    for (int i = 0; i < kRun; ++i) sums[i] += term[i];
  }
  Access::store(blockIdx.y == 0 ? dk : dv, row, col, sums);
}

}  // namespace

void run_by_query_head(const Launch& launch, Kernel kernel, const AttentionGrad& op) {
  const AttentionInputs& in = op.in;
  Launch rest = launch;
  const Tensor terms = take(rest.scratch, DType::bf16, in.k.rows, 2 * in.q.cols);
  AttentionGrad apart = op;
  apart.dk = terms.col_range(0, in.q.cols);
  apart.dv = terms.col_range(in.q.cols, in.q.cols);
  run(rest, kernel, apart);
  sum_groups_kernel<<<dim3(blocks_for(op.dk.size() / kRun, 256), 2), 256, 0, launch.stream>>>(
      terms, op.dk, op.dv, in.k.rows, static_cast<int>(in.head_dim()),
      static_cast<int>(in.heads / in.kv_heads()));
}

void run(const Launch& launch, Kernel kernel, const AttentionGrad& op, const KeyFinish& finish) {
  with_variant(kernel, op.in, [&]<int kWidth, Masking kMasking, bool kBiased>() {
    start<Layout<kWidth, kMasking>, kBiased>(launch, op, finish);
  });
}

}  // namespace quaver::cuda::fast
