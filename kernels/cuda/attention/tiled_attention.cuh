#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>

#include "kernels/math/dropout.h"

#ifdef __CUDACC__
#define QUAVER_TILED __device__ __forceinline__
#define QUAVER_UNROLL _Pragma("unroll")
#else
#define QUAVER_TILED inline
#define QUAVER_UNROLL
#endif

// BF16 attention on the tensor cores of any card, for masks that leave each query one run of keys.
//
// A block keeps 64 rows of one head, 16 to a warp, and walks over the rows of the other side that they meet:
// queries over keys for the output and dq, and keys over queries for dk and dv. No block adds to another's
// results, so they repeat exactly. Probabilities and their gradients are rounded to BF16 before the second
// product.
//
// `Warp` gives the few instructions that are not plain C++, so that a test can run this code on the CPU.
namespace quaver::cuda::tiled {

constexpr int kOwnRows = 64;
constexpr int kThreads = 128;

// The rows of the other side, in the same sample of the batch, that a query or a key meets. Neither end falls
// from one row to the next.
struct Span {
  int first = 0;
  int end = 0;
  uint32_t draw = 0;  // FactoredDraws: a query's seed, or a key's word

  QUAVER_TILED bool holds(int row) const { return row >= first && row < end; }
};

// BF16, with each run of 8 columns aligned to 16 bytes.
struct Rows {
  uint16_t* data = nullptr;
  int64_t stride = 0;
};

struct Args {
  Rows q, k, v, out, dout, dq, dk, dv;
  float* stats;             // [B * H, Q]
  float* expected;          // [B * H, Q]: dout . out, which the pass for dq leaves to that for dk
  const Span* query_spans;  // [B * Q]
  const Span* key_spans;    // [B * K]
  int heads, group, queries, keys, longest, width;
  float scale;
  uint32_t drop_limit;  // 0 drops nothing
  float survivor_scale;
};

// What a block works on. `tile` counts 64 rows.
struct Place {
  int tile, head, sample;
};

// For heads of at most kWidth columns. Those beyond a head's own are zeros in shared memory.
template <typename Warp, int kWidth>
class Passes {
 public:
  static constexpr int kStep = kWidth == 64 ? 32 : 16;  // rows of the other side at a time
  static constexpr int kPitch = kWidth + 8;             // which puts 8 rows in different banks
  // Registers hold this many columns of both dk and dv, so a wider head takes several blocks.
  static constexpr int kKeyCols = kWidth < 128 ? kWidth : 128;
  static constexpr int kKeyParts = kWidth / kKeyCols;

  struct alignas(16) Shared {
    uint16_t own[2][kOwnRows * kPitch];
    uint16_t other[2][kStep * kPitch];
    uint32_t words[kStep];
    float stats[kStep];
    float expected[kStep];
  };

  QUAVER_TILED Passes(const Args& args, Shared& shared, Place place)
      : args_(args), shared_(shared), place_(place), top_(place.tile * kOwnRows) {}

  QUAVER_TILED void forward() const {
    const Own own = own_queries();
    load<kOwnRows>(shared_.own[0], head_of(args_.q, args_.queries, place_.head), top_, args_.queries);
    float out[kWidth / 8][4] = {};
    float largest[2] = {-FLT_MAX, -FLT_MAX};  // of the scores, in powers of two
    float sums[2] = {};                       // this lane's share
    for (int first = own.all.first; first < own.all.end; first += kStep) {
      load_keys(first, own.all.end);
      Scores scores = {};
      multiply_rows(scores, 0);
      float tops[2] = {largest[0], largest[1]};
      for_each(scores, [&](float& score, int half, int key) {
        score = own.spans[half].holds(first + key) ? score * (args_.scale * kLog2OfE) : -INFINITY;
        tops[half] = fmaxf(tops[half], score);
      });
      float shrink[2];
      QUAVER_UNROLL
      for (int half = 0; half < 2; ++half) {
        tops[half] = fmaxf(tops[half], Warp::exchange(tops[half], 1));
        tops[half] = fmaxf(tops[half], Warp::exchange(tops[half], 2));
        shrink[half] = Warp::power_of_two(largest[half] - tops[half]);
        largest[half] = tops[half];
        sums[half] *= shrink[half];
      }
      for_each(out, [&](float& value, int half, int /*col*/) { value *= shrink[half]; });
      for_each(scores, [&](float& score, int half, int key) {
        const float weight = Warp::power_of_two(score - largest[half]);
        sums[half] += weight;
        score = drops(own.words[half], key) ? 0 : weight;
      });
      add_weighted(out, scores, 1);
    }
    // The survivors' scale comes last, since rounding it with a row's largest weight, 1, would bias the row.
    float inverses[2];
    QUAVER_UNROLL
    for (int half = 0; half < 2; ++half) {
      const float sum = row_sum(sums[half]);
      inverses[half] = sum == 0 ? 0 : args_.survivor_scale / sum;
      if (row(half) < args_.queries && pair() == 0)
        args_.stats[stat_of(place_.head, row(half))] = largest[half] / kLog2OfE + logf(sum);
    }
    for_each(out, [&](float& value, int half, int /*col*/) { value *= inverses[half]; });
    store(head_of(args_.out, args_.queries, place_.head), args_.queries, out, 1);
  }

  QUAVER_TILED void query_grad() const {
    const Own own = own_queries();
    const Rows dout = head_of(args_.dout, args_.queries, place_.head);
    const Rows out = head_of(args_.out, args_.queries, place_.head);
    load<kOwnRows>(shared_.own[0], head_of(args_.q, args_.queries, place_.head), top_, args_.queries);
    load<kOwnRows>(shared_.own[1], dout, top_, args_.queries);
    float stats[2];
    float expected[2];
    QUAVER_UNROLL
    for (int half = 0; half < 2; ++half) {
      const bool inside = row(half) < args_.queries;
      float sum = 0;
      for (int col = pair(); inside && col < args_.width; col += 8) {
        const uint16_t* a = dout.data + row(half) * dout.stride + col;
        const uint16_t* b = out.data + row(half) * out.stride + col;
        sum += widen(a[0]) * widen(b[0]) + widen(a[1]) * widen(b[1]);
      }
      expected[half] = row_sum(sum);
      stats[half] = inside ? args_.stats[stat_of(place_.head, row(half))] : 0;
      if (inside && pair() == 0) args_.expected[stat_of(place_.head, row(half))] = expected[half];
    }
    float dq[kWidth / 8][4] = {};
    for (int first = own.all.first; first < own.all.end; first += kStep) {
      load_keys(first, own.all.end);
      Scores scores = {};
      Scores dscores = {};
      multiply_rows(scores, 0);
      multiply_rows(dscores, 1);
      for_each(scores, dscores, [&](float score, float& dscore, int half, int key) {
        dscore =
            own.spans[half].holds(first + key)
                ? probability(score, stats[half]) * (dscore * kept(own.words[half], key) - expected[half])
                : 0;
      });
      add_weighted(dq, dscores, 0);
    }
    store(head_of(args_.dq, args_.queries, place_.head), args_.queries, dq, args_.scale);
  }

  // The place's head is one of the keys'.
  QUAVER_TILED void key_grad(int part) const {
    const Own own = own_rows(args_.key_spans, args_.keys);
    load<kOwnRows>(shared_.own[0], head_of(args_.k, args_.keys, place_.head), top_, args_.keys);
    load<kOwnRows>(shared_.own[1], head_of(args_.v, args_.keys, place_.head), top_, args_.keys);
    float dk[kKeyCols / 8][4] = {};
    float dv[kKeyCols / 8][4] = {};
    for (int head = place_.head * args_.group; head < (place_.head + 1) * args_.group; ++head) {
      for (int first = own.all.first; first < own.all.end; first += kStep) {
        load_queries(head, first, own.all.end);
        Scores scores = {};
        Scores dscores = {};
        multiply_rows(scores, 0);
        multiply_rows(dscores, 1);
        for_each(scores, dscores, [&](float& score, float& dscore, int half, int query) {
          const bool seen = own.spans[half].holds(first + query);
          const float weight = seen ? probability(score, shared_.stats[query]) : 0;
          const float factor = kept(own.words[half], query);
          score = weight * factor;
          dscore = seen ? weight * (dscore * factor - shared_.expected[query]) : 0;
        });
        add_weighted(dv, scores, 1, part * kKeyCols);
        add_weighted(dk, dscores, 0, part * kKeyCols);
      }
    }
    store(head_of(args_.dk, args_.keys, place_.head), args_.keys, dk, args_.scale, part * kKeyCols);
    store(head_of(args_.dv, args_.keys, place_.head), args_.keys, dv, 1, part * kKeyCols);
  }

 private:
  static constexpr float kLog2OfE = 1.44269504F;

  // A warp's 16 rows are held in tiles of 8 columns. Of each, a lane has two neighbours in row lane / 4, and
  // then the two that are 8 rows below: its two halves.
  using Scores = float[kStep / 8][4];

  struct Own {
    Span all;  // of the whole block
    Span spans[2];
    uint32_t words[2];
  };

  struct alignas(16) Run {
    uint32_t words[4];
  };

  QUAVER_TILED static int lane() { return Warp::thread() % 32; }
  QUAVER_TILED static int warp_top() { return Warp::thread() / 32 * 16; }
  QUAVER_TILED static int pair() { return lane() % 4 * 2; }
  QUAVER_TILED int row(int half) const { return top_ + warp_top() + lane() / 4 + 8 * half; }
  QUAVER_TILED static float widen(uint16_t code) { return float_from_bits(uint32_t{code} << 16); }

  QUAVER_TILED static float row_sum(float value) {
    value += Warp::exchange(value, 1);
    return value + Warp::exchange(value, 2);
  }

  // Calls `body` with each value, its half and its column.
  template <int kTiles, typename Body>
  QUAVER_TILED static void for_each(float (&values)[kTiles][4], Body body) {
    QUAVER_UNROLL
    for (int i = 0; i < kTiles * 4; ++i) body(values[i / 4][i % 4], i % 4 / 2, i / 4 * 8 + pair() + i % 2);
  }
  template <typename Body>
  QUAVER_TILED static void for_each(Scores& a, Scores& b, Body body) {
    QUAVER_UNROLL
    for (int i = 0; i < kStep / 2; ++i)
      body(a[i / 4][i % 4], b[i / 4][i % 4], i % 4 / 2, i / 4 * 8 + pair() + i % 2);
  }

  QUAVER_TILED Rows head_of(const Rows& all, int length, int head) const {
    return {all.data + int64_t{place_.sample} * length * all.stride + head * args_.width, all.stride};
  }
  QUAVER_TILED int64_t stat_of(int head, int query) const {
    return (int64_t{place_.sample} * args_.heads + head) * args_.queries + query;
  }
  QUAVER_TILED float probability(float product, float stat) const {
    return Warp::power_of_two((product * args_.scale - stat) * kLog2OfE);
  }
  QUAVER_TILED bool drops(uint32_t own_word, int other) const {
    return own_word * shared_.words[other] * FactoredDraws::kSpread < args_.drop_limit;
  }
  QUAVER_TILED float kept(uint32_t own_word, int other) const {
    return drops(own_word, other) ? 0 : args_.survivor_scale;
  }

  QUAVER_TILED Own own_rows(const Span* spans, int length) const {
    spans += int64_t{place_.sample} * length;
    const int last = (top_ + kOwnRows < length ? top_ + kOwnRows : length) - 1;
    Own own{{spans[top_].first, spans[last].end}, {}, {}};
    QUAVER_UNROLL
    for (int half = 0; half < 2; ++half) {
      if (row(half) < length) own.spans[half] = spans[row(half)];
      own.words[half] = own.spans[half].draw;
    }
    return own;
  }
  QUAVER_TILED Own own_queries() const {
    Own own = own_rows(args_.query_spans, args_.queries);
    QUAVER_UNROLL
    for (uint32_t& word : own.words) word = FactoredDraws::query_word(word, place_.head * args_.longest);
    return own;
  }

  // kRows rows from `first`. Those from `end` on are zeros.
  template <int kRows>
  QUAVER_TILED void load(uint16_t* tile, const Rows& from, int first, int end) const {
    constexpr int kRuns = kWidth / 8;
    static_assert(kRows * kRuns % kThreads == 0);
    QUAVER_UNROLL
    for (int turn = 0; turn < kRows * kRuns / kThreads; ++turn) {
      const int index = turn * kThreads + Warp::thread();
      const int line = index / kRuns;
      const int col = index % kRuns * 8;
      Run run = {};
      if (first + line < end && col < args_.width)
        run = *reinterpret_cast<const Run*>(from.data + (first + line) * from.stride + col);
      *reinterpret_cast<Run*>(tile + line * kPitch + col) = run;
    }
  }

  // These two wait until all have read the last step's rows, and until all can read the new ones.
  QUAVER_TILED void load_keys(int first, int end) const {
    Warp::sync_block();
    load<kStep>(shared_.other[0], head_of(args_.k, args_.keys, place_.head / args_.group), first, end);
    load<kStep>(shared_.other[1], head_of(args_.v, args_.keys, place_.head / args_.group), first, end);
    if (const int i = Warp::thread(); i < kStep) {
      const int64_t key = int64_t{place_.sample} * args_.keys + first + i;
      shared_.words[i] = first + i < end ? args_.key_spans[key].draw : 0;
    }
    Warp::sync_block();
  }
  QUAVER_TILED void load_queries(int head, int first, int end) const {
    Warp::sync_block();
    load<kStep>(shared_.other[0], head_of(args_.q, args_.queries, head), first, end);
    load<kStep>(shared_.other[1], head_of(args_.dout, args_.queries, head), first, end);
    if (const int i = Warp::thread(); i < kStep) {
      const int query = first + i < end ? first + i : first;
      const uint32_t seed = args_.query_spans[int64_t{place_.sample} * args_.queries + query].draw;
      shared_.words[i] = FactoredDraws::query_word(seed, head * args_.longest);
      shared_.stats[i] = args_.stats[stat_of(head, query)];
      shared_.expected[i] = args_.expected[stat_of(head, query)];
    }
    Warp::sync_block();
  }

  // This lane's address for a square of 16 x 16. The quarters then come in the order top left, bottom left,
  // top right, bottom right.
  QUAVER_TILED static const uint16_t* square(const uint16_t* tile, int top, int left) {
    return tile + (top + lane() % 16) * kPitch + left + lane() / 16 * 8;
  }

  // scores += own[which] other[which]^T
  QUAVER_TILED void multiply_rows(Scores& scores, int which) const {
    QUAVER_UNROLL
    for (int left = 0; left < kWidth; left += 16) {
      uint32_t a[4];
      Warp::template load_quarters<false>(a, square(shared_.own[which], warp_top(), left));
      QUAVER_UNROLL
      for (int top = 0; top < kStep; top += 16) {
        uint32_t b[4];
        Warp::template load_quarters<false>(b, square(shared_.other[which], top, left));
        Warp::multiply(scores[top / 8], a, b[0], b[2]);
        Warp::multiply(scores[top / 8 + 1], a, b[1], b[3]);
      }
    }
  }

  // sums += weights other[which], for the columns from `first_col`
  template <int kTiles>
  QUAVER_TILED void add_weighted(float (&sums)[kTiles][4], const Scores& weights, int which,
                                 int first_col = 0) const {
    QUAVER_UNROLL
    for (int top = 0; top < kStep; top += 16) {
      uint32_t a[4];
      QUAVER_UNROLL
      for (int i = 0; i < 4; ++i)
        a[i] = Warp::pack(weights[top / 8 + i / 2][i % 2 * 2], weights[top / 8 + i / 2][i % 2 * 2 + 1]);
      QUAVER_UNROLL
      for (int tile = 0; tile < kTiles; tile += 2) {
        uint32_t b[4];
        Warp::template load_quarters<true>(b, square(shared_.other[which], top, first_col + tile * 8));
        Warp::multiply(sums[tile], a, b[0], b[1]);
        Warp::multiply(sums[tile + 1], a, b[2], b[3]);
      }
    }
  }

  template <int kTiles>
  QUAVER_TILED void store(const Rows& to, int length, const float (&values)[kTiles][4], float scale,
                          int first_col = 0) const {
    QUAVER_UNROLL
    for (int i = 0; i < kTiles * 2; ++i) {
      const int col = first_col + i / 2 * 8 + pair();
      if (row(i % 2) >= length || col >= args_.width) continue;
      *reinterpret_cast<uint32_t*>(to.data + row(i % 2) * to.stride + col) =
          Warp::pack(values[i / 2][i % 2 * 2] * scale, values[i / 2][i % 2 * 2 + 1] * scale);
    }
  }

  const Args& args_;
  Shared& shared_;
  Place place_;
  int top_;
};

}  // namespace quaver::cuda::tiled
