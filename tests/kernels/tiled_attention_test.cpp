// The portable attention kernel's own source on the CPU, against the CPU's attention. A block's threads are
// coroutines, and a warp's instructions are simulated from their layouts in the PTX manual.
#include <gtest/gtest.h>
#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <span>
#include <utility>

#include "core/codec.h"
#include "kernels/cuda/attention/tiled_args.h"
#include "tests/kernels/attention_scenes.h"

namespace quaver::test {
namespace {

namespace tiled = cuda::tiled;

// A warp runs alone until all its lanes wait for the block, so a missing barrier gives wrong results.
class SimulatedWarp {
 public:
  static void run_block(const std::function<void()>& kernel) {
    constexpr std::size_t kStackBytes = 64 << 10;
    static std::vector<char> stacks(tiled::kThreads * kStackBytes);
    kernel_ = &kernel;
    finished_ = 0;
    for (int index = 0; index < tiled::kThreads; ++index) {
      ucontext_t& context = threads_[index].context;
      getcontext(&context);
      context.uc_stack = {.ss_sp = &stacks[index * kStackBytes], .ss_flags = 0, .ss_size = kStackBytes};
      makecontext(&context, &SimulatedWarp::start, 0);
    }
    current_ = 0;
    swapcontext(&caller_, &threads_[0].context);
  }

  static int thread() { return current_; }
  static void sync_block() { switch_to((current_ + 1) % tiled::kThreads); }
  static float power_of_two(float x) { return std::exp2(x); }
  static uint32_t pack(float low, float high) { return BFloat16::encode(low) | BFloat16::encode(high) << 16; }

  static float exchange(float value, int distance) {
    return share({.value = value})[lane() ^ distance].value;
  }

  // ldmatrix.x4: a lane gets two neighbours in row lane / 4 of each matrix, or of its transpose.
  template <bool kTransposed>
  static void load_quarters(uint32_t (&out)[4], const uint16_t* row) {
    const Offer* lanes = share({.row = row});
    const int line = lane() / 4;
    const int col = lane() % 4 * 2;
    for (int i = 0; i < 4; ++i, lanes += 8) {
      out[i] = kTransposed ? lanes[col].row[line] | uint32_t{lanes[col + 1].row[line]} << 16
                           : lanes[line].row[col] | uint32_t{lanes[line].row[col + 1]} << 16;
    }
  }

  // mma.m16n8k16: with g = lane / 4 and t = lane % 4, a holds columns 2 t and 2 t + 1 of rows g and g + 8,
  // and then the same 8 columns on. b holds those rows of column g, and the sums lie as a's first two words
  // do.
  static void multiply(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    const uint32_t words[6] = {a[0], a[2], a[1], a[3], b0, b1};
    Offer own;
    uint32_t bits[12];
    for (int i = 0; i < 12; ++i) bits[i] = words[i / 2] >> i % 2 * 16 << 16;
    std::memcpy(own.factors, bits, sizeof bits);
    const Offer* lanes = share(own);
    const int first_of_row = lane() / 4 * 4;
    for (int i = 0; i < 4; ++i) {
      const int first_of_col = (lane() % 4 * 2 + i % 2) * 4;
      for (int t = 0; t < 4; ++t) {
        const float* x = lanes[first_of_row + t].factors[i / 2];
        const float* y = lanes[first_of_col + t].factors[2];
        sums[i] += x[0] * y[0] + x[1] * y[1] + x[2] * y[2] + x[3] * y[3];
      }
    }
  }

 private:
  struct Offer {
    float value;
    const uint16_t* row;
    float factors[3][4];  // of a's upper row, of its lower one, and of b
  };
  struct Thread {
    ucontext_t context;
    int turn;
  };

  static int lane() { return current_ % 32; }

  static void switch_to(int next) {
    swapcontext(&threads_[std::exchange(current_, next)].context, &threads_[next].context);
  }

  static void start() {
    (*kernel_)();
    if (++finished_ == tiled::kThreads) setcontext(&caller_);
    sync_block();
  }

  // Gives all lanes' offers. They take turns between two lists, since a lane may be one instruction ahead.
  static const Offer* share(const Offer& own) {
    Offer* lanes = offers_[threads_[current_].turn ^= 1];
    lanes[lane()] = own;
    switch_to(current_ - lane() + (lane() + 1) % 32);
    return lanes;
  }

  static inline const std::function<void()>* kernel_ = nullptr;
  static inline ucontext_t caller_;
  static inline Thread threads_[tiled::kThreads];
  static inline Offer offers_[2][32];
  static inline int current_ = 0;
  static inline int finished_ = 0;
};

// What the GPU's two small kernels give the tiled one, here by trying every pair of query and key.
struct SimulatedSpans {
  std::vector<tiled::Span> queries, keys;

  explicit SimulatedSpans(const AttentionInputs& in) {
    const auto length = static_cast<int>(in.keys());
    const DropoutMask mask = in.dropout.mask();
    const int32_t* samples = in.packing.query_samples.as<int32_t>();
    const auto draw = [&](auto of, int sample, int row) -> uint32_t {
      if (mask.batch == nullptr) return 0;
      if (!in.packing) return of(mask, sample, row);
      return of(mask, samples[row], row - (std::find(samples, samples + row, samples[row]) - samples));
    };
    for (int sample = 0; sample < in.batch; ++sample) {
      for (int query = 0; query < in.queries(); ++query) {
        tiled::Span span{length, length, draw(FactoredDraws::query_seed, sample, query)};
        for (int key = 0; key < length; ++key) {
          if ((in.causal && key > query) || (in.window > 0 && std::abs(key - query) >= in.window) ||
              (in.key_lengths && key >= in.key_lengths.as<int32_t>()[sample]) ||
              (in.packing && (samples[query] != samples[key] || samples[key] < 0)))
            continue;
          span.first = std::min(span.first, key);
          span.end = key + 1;
        }
        queries.push_back(span);
      }
      const std::span own = std::span(queries).last(in.queries());
      for (int key = 0; key < length; ++key) {
        const auto before = [&](int tiled::Span::*edge) {
          return static_cast<int>(
              std::ranges::count_if(own, [&](const tiled::Span& span) { return span.*edge <= key; }));
        };
        keys.push_back({before(&tiled::Span::end), before(&tiled::Span::first),
                        draw(FactoredDraws::key_word, sample, key)});
      }
    }
  }
};

void simulate_both_passes(const AttentionGrad& op) {
  const SimulatedSpans spans(op.in);
  std::vector<float> expected(op.stats.size());
  const tiled::Args args = tiled::args_of(op, spans.queries.data(), spans.keys.data(), expected.data());
  tiled::with_width(args.width, [&]<int kWidth>() {
    using Passes = tiled::Passes<SimulatedWarp, kWidth>;
    const auto shared = std::make_unique<typename Passes::Shared>();
    const auto launch = [&](int rows, int heads, const auto& pass) {
      for (int sample = 0; sample < op.in.batch; ++sample) {
        for (int head = 0; head < heads; ++head) {
          for (int tile = 0; tile * tiled::kOwnRows < rows; ++tile) {
            std::memset(shared.get(), 0xFF, sizeof *shared);
            SimulatedWarp::run_block([&] { pass(Passes(args, *shared, {tile, head, sample})); });
          }
        }
      }
    };
    launch(args.queries, args.heads, [](const Passes& passes) { passes.forward(); });
    launch(args.queries, args.heads, [](const Passes& passes) { passes.query_grad(); });
    for (int part = 0; part < Passes::kKeyParts; ++part)
      launch(args.keys, args.heads / args.group, [&](const Passes& passes) { passes.key_grad(part); });
  });
}

// The tolerance is that of the GPU's kernels.
void compare_simulation(const Scene& scene) {
  OpCase reference(cpu_device());
  OpCase simulated(cpu_device());
  for (OpCase* t : {&reference, &simulated}) {
    AttentionGrad op = grad_op(*t, scene, DType::bf16);
    op.in.factored_draws = true;
    if (t == &simulated) {
      simulate_both_passes(op);
    } else {
      t->run(Attention{op.in, {op.out}, op.stats});
      t->run(op);
    }
    t->expect("stats", op.stats.col_range(0, 16), {1e-4});
    for (const auto& [name, result] : {std::pair{"out", op.out}, {"dq", op.dq}, {"dk", op.dk}, {"dv", op.dv}})
      t->expect(name, result, {6e-3});
  }
  simulated.check_guards();
  simulated.compare_with(reference);
}

TEST(SimulatedAttention, OverPackedSamplesWithDropoutAndGroupedHeads) {
  compare_simulation({.name = "",
                      .queries = 90,
                      .keys = 90,
                      .heads = 2,
                      .kv_heads = 1,
                      .width = 40,
                      .causal = true,
                      .dropout = 0.25F,
                      .query_lengths = {20, 1, 55}});
}

TEST(SimulatedAttention, AcrossToPaddedKeys) {
  compare_simulation(
      {.name = "", .queries = 17, .keys = 35, .heads = 1, .kv_heads = 1, .width = 128, .padded = true});
}

TEST(SimulatedAttention, InAWindowWithTheWidestHeads) {
  compare_simulation({.name = "",
                      .queries = 20,
                      .keys = 20,
                      .heads = 2,
                      .kv_heads = 2,
                      .width = 256,
                      .window = 7,
                      .query_lengths = {20}});
}

}  // namespace
}  // namespace quaver::test
