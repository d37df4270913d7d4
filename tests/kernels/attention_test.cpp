#include <fmt/core.h>
#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "core/random.h"
#include "tests/kernels/op_case.h"

namespace quaver::test {
namespace {

using enum DType;

struct Scene {
  const char* name;
  int64_t queries, keys, heads, kv_heads, width;
  bool causal = false, padded = false, segments = false, arbitrary = false, bias = false;
  float dropout = 0;
  float query_deviation = 1;
  bool coarse_dq = false;
};

constexpr int64_t kBatch = 3;
constexpr std::initializer_list<Scene> kScenes = {
    {"causal", 256, 256, 2, 2, 64, true},
    {"causal, ragged", 200, 200, 3, 3, 64, true},
    {"plain", 256, 256, 2, 2, 64},
    {"grouped, wide heads", 160, 160, 4, 2, 128, true},
    {"grouped", 384, 384, 4, 1, 64, true},
    {"short", 17, 17, 2, 2, 24, true},
    {"odd heads", 19, 19, 3, 1, 9},
    {"padded", 136, 136, 2, 2, 64, false, true},
    {"cross", 40, 136, 2, 2, 64, false, true},
    {"one query", 1, 70, 16, 8, 32, false, true},
    {"segments", 72, 72, 2, 2, 32, true, false, true},
    {"arbitrary", 72, 72, 2, 2, 32, false, false, false, true},
    {"bias, padded", 136, 136, 2, 2, 64, false, true, false, false, true},
    {"bias, causal", 128, 128, 2, 2, 64, true, false, false, false, true},
    {"bias and segments", 21, 21, 2, 2, 16, false, false, true, false, true},
};

// Query 5 sees no key at all.
Tensor random_mask(OpCase& t, int64_t queries, int64_t keys) {
  std::vector<uint8_t> hidden(queries * keys);
  for (int64_t i = 0; i < queries * keys; ++i)
    hidden[i] = i / keys == 5 || random_u64(1, 0, i) % 3 == 0 ? 1 : 0;
  Tensor mask = t.output(u8, queries, keys);
  t.device().upload(mask, hidden.data());
  return mask;
}

// With K and V as slices of one tensor, as the layers have them.
AttentionGrad grad_op(OpCase& t, const Scene& s, DType dtype) {
  const int64_t q_width = s.heads * s.width;
  const int64_t kv_width = s.kv_heads * s.width;
  const Tensor kv = t.normal(dtype, kBatch * s.keys, 2 * kv_width);
  const Tensor dkv = t.output(dtype, kv.rows, kv.cols);
  AttentionInputs in{t.normal(dtype, kBatch * s.queries, q_width, s.query_deviation),
                     kv.col_range(0, kv_width),
                     kv.col_range(kv_width, kv_width),
                     kBatch,
                     s.heads,
                     1 / std::sqrt(static_cast<float>(s.width)),
                     s.causal};
  const auto keys = static_cast<int32_t>(s.keys);
  // Two keys under hundreds of queries would get gradients far above the typical, which the bounds go by.
  if (s.padded) in.key_lengths = t.ints({keys, keys < 256 ? 2 : 70, keys - 29});
  if (s.segments) {
    std::vector<int32_t> segments(kv.rows);
    for (int64_t i = 0; i < kv.rows; ++i) segments[i] = static_cast<int32_t>(i / 13);
    in.segments = t.ints(segments);
  }
  if (s.arbitrary) in.hidden_keys = random_mask(t, s.queries, s.keys);
  if (s.bias) in.bias = t.normal(dtype, s.heads, s.queries + s.keys - 1);
  in.dropout = t.dropout(s.dropout, 0, s.heads * s.queries);
  return {in,
          t.output(dtype, in.q.rows, q_width),
          t.output(f32, kBatch * s.heads, s.queries),
          t.normal(dtype, in.q.rows, q_width),
          t.output(dtype, in.q.rows, q_width),
          dkv.col_range(0, kv_width),
          dkv.col_range(kv_width, kv_width),
          s.bias ? t.normal(f32, s.heads, in.bias.cols, 0.1F) : Tensor{},
          s.coarse_dq,
          t.device().options().deterministic};
}

AttentionGrad run_both(OpCase& t, const Scene& s, DType dtype) {
  AttentionGrad op = grad_op(t, s, dtype);
  t.run(Attention{op.in, {op.out}, op.stats});
  t.run(op);
  return op;
}

void compare(const Scene& scene, DType dtype, const DeviceOptions& options = {}) {
  // Fused kernels round the probabilities and their gradients to 16 bits before the second product.
  const Tolerance tolerance{dtype == f32 ? 1e-5 : dtype == bf16 ? 6e-3 : 1e-3};
  const auto test = [&](OpCase& t) {
    const AttentionGrad op = run_both(t, scene, dtype);
    t.expect("out", op.out, tolerance);
    if (!scene.arbitrary) t.expect("stats", op.stats, {1e-4});  // a blind query's is -infinity
    t.expect("dq", op.dq, tolerance);
    t.expect("dk", op.dk, tolerance);
    t.expect("dv", op.dv, tolerance);
    t.expect("dbias", op.dbias, {2 * tolerance.relative});
  };
  compare_devices(fmt::format("{} {}", scene.name, name_of(dtype)), test, options);
}

TEST(Devices, Attention) {
  for (const Scene& scene : kScenes) {
    for (const DType dtype : {bf16, f32}) compare(scene, dtype);
  }
  compare(*kScenes.begin(), f16);
  compare(*kScenes.begin(), bf16, {.deterministic = true});
  compare(
      {.name = "dropout", .queries = 50, .keys = 50, .heads = 2, .kv_heads = 1, .width = 16, .dropout = 0.3F},
      f32);
}

// What our own kernels take. Some have more work than the GPU has multiprocessors.
constexpr std::initializer_list<Scene> kTensorCoreScenes = {
    {"one block", 128, 128, 1, 1, 64, true},
    {"causal, grouped", 384, 384, 4, 2, 64, true},
    {"causal, long", 896, 896, 1, 1, 64, true},
    {"causal, an odd number of blocks", 640, 640, 1, 1, 64, true},
    {"cross", 128, 384, 2, 2, 64},
    {"plain", 256, 256, 3, 3, 64},
    {"many heads", 384, 384, 50, 50, 64, true},
    {"padded", 384, 384, 2, 1, 64, false, true},
    {"causal, padded", 384, 384, 2, 2, 64, true, true},
    {"bias", 256, 384, 3, 3, 64, false, false, false, false, true},
    {"bias, causal", 384, 384, 2, 2, 64, true, false, false, false, true},
    {"bias, padded, many heads", 256, 256, 50, 50, 64, false, true, false, false, true},
    {"wide, one block", 128, 128, 1, 1, 128, true},
    {"wide, causal, grouped", 384, 384, 4, 2, 128, true},
    {"wide, causal, long", 896, 896, 1, 1, 128, true},
    {"wide, cross", 128, 384, 2, 2, 128},
    {"wide, padded", 384, 384, 2, 1, 128, false, true},
    {"wide, causal, padded, many heads", 384, 384, 50, 50, 128, true, true},
};

TEST(Devices, AttentionWithCoarseQueryGradients) {
  for (Scene scene : kTensorCoreScenes) {
    scene.coarse_dq = true;
    compare(scene, bf16);
  }
}

// Rows whose largest score keeps rising, and samples with hardly any keys.
TEST(Devices, AttentionOverSteepScores) {
  const auto check = [](int64_t width, bool causal) {
    compare_devices(fmt::format("{}, width {}", causal ? "causal" : "padded", width), [&](OpCase& t) {
      AttentionGrad op =
          grad_op(t, {"", 320, 320, 2, 2, width, causal, false, false, false, false, 0, 30}, bf16);
      if (!causal) op.in.key_lengths = t.ints({0, 2, 320});
      t.run(Attention{op.in, {op.out}, op.stats});
      t.expect("out", op.out, {6e-3});
      t.expect("stats", op.stats.row_range(2, 4), {1e-4});
    });
  };
  for (const int64_t width : {64, 128}) {
    for (const bool causal : {false, true}) check(width, causal);
  }
}

// Real cosines and sines, which leave the gradients as large as they were.
Tensor unit_angles(OpCase& t, int64_t positions, int64_t width) {
  std::vector<float> values(positions * width);
  for (int64_t i = 0; i < positions * width; ++i) {
    const auto angle = static_cast<float>(random_u64(2, i / width, i % (width / 2)) % 1000);
    values[i] = i % width < width / 2 ? std::cos(angle) : std::sin(angle);
  }
  Tensor angles = t.output(f32, positions, width);
  t.device().upload(angles, values.data());
  return angles;
}

TEST(Devices, AttentionWithCasts) {
  enum Rotation : uint8_t { none, by_row, by_position };
  const auto check = [](Scene scene, Rotation rotation) {
    scene.coarse_dq = true;
    compare_devices(fmt::format("{}, rotation {}", scene.name, int{rotation}), [&](OpCase& t) {
      AttentionGrad op = grad_op(t, scene, bf16);
      const CastOut out = t.cast_out(bf16, op.out.rows, op.out.cols, {.wide = true, .fp8 = true});
      op.out = out.wide;
      t.run(Attention{op.in, out, op.stats});
      t.expect("out", out, {6e-3});

      // Self-attention's three gradients share a matrix; cross attention's dq lies elsewhere.
      const int64_t before = scene.queries == scene.keys ? op.dq.cols : 0;
      const Tensor all = t.output(bf16, op.dk.rows, before + 2 * op.dk.cols);
      if (before > 0) op.dq = all.col_range(0, before);
      op.dv = all.col_range(before + op.dk.cols, op.dk.cols);
      op.dk = all.col_range(before, op.dk.cols);
      const Cast cast{all, t.cast_out(bf16, all.rows, all.cols, {.fp8 = true, .sums = true}, e5m2)};
      Rotate back;
      if (rotation != none) {
        const auto keys = static_cast<int32_t>(scene.keys);
        back = {all.col_range(0, before + op.dk.cols), unit_angles(t, keys, scene.width),
                rotation == by_position ? t.random_ints(all.rows, 0, keys) : Tensor{}, keys, true};
      }
      t.run(AttentionGradCast{op, cast, back});
      t.expect("gradients", cast.y, {6e-3});
    });
  };
  for (const Scene& scene : kTensorCoreScenes) {
    if (scene.heads == 50) continue;
    check(scene, none);
    if (scene.queries == scene.keys) check(scene, scene.padded ? by_position : by_row);
  }
  for (const Rotation rotation : {none, by_row}) {
    check({"several units a block", 128, 128, 50, 50, rotation == none ? 64 : 128, true}, rotation);
    check({"wide heads", 160, 160, 4, 2, 128, true}, rotation);
  }
}

double dot(const std::vector<float>& a, const std::vector<float>& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

// A library's mask is its own, so this checks what holds for any mask. The output is linear in v, so
// dout . out = dv . v only if both passes drop the same entries; and with nearly even weights, a rate of
// one half keeps the output's mean and doubles its square.
TEST(Attention, BothPassesDropTheSameEntries) {
  on_each_device([](OpCase& t) {
    Scene scene{.name = "",
                .queries = 128,
                .keys = 128,
                .heads = 2,
                .kv_heads = 2,
                .width = 64,
                .dropout = 0.5F,
                .query_deviation = 0.1F};
    const AttentionGrad op = run_both(t, scene, bf16);
    const auto read = [&](const Tensor& tensor) { return t.device().read_floats(tensor); };
    const std::vector<float> out = read(op.out);
    EXPECT_NEAR(dot(read(op.dout), out), dot(read(op.dv), read(op.in.v)), 0.02 * std::sqrt(dot(out, out)));
    AttentionInputs whole = op.in;
    whole.dropout = {};
    t.run(Attention{whole, {op.out}, op.stats});
    const std::vector<float> expected = read(op.out);
    EXPECT_NEAR(dot(out, expected) / dot(expected, expected), 1, 0.03);
    EXPECT_NEAR(dot(out, out) / dot(expected, expected), 2, 0.15);
  });
}

TEST(Attention, FollowsTheFormulaUnderEveryMaskAtOnce) {
  OpCase t(cpu_device());
  const Scene s{"", 40, 40, 4, 2, 5, true, true, true, true, true};
  const AttentionGrad op = run_both(t, s, f32);
  const auto at = [](const Tensor& x, int64_t row, int64_t col) {
    return double{x.as<float>()[row * x.stride + col]};
  };
  for (int64_t row = 0; row < op.out.rows; ++row) {
    const int64_t sample = row / s.queries;
    const int64_t query = row % s.queries;
    for (int64_t col = 0; col < op.out.cols; ++col) {
      const int64_t head = col / s.width;
      double weighted = 0;
      double total = 0;
      for (int64_t key = 0; key <= query && key < op.in.key_lengths.as<int32_t>()[sample]; ++key) {
        const int64_t key_row = sample * s.keys + key;
        if (key_row / 13 != row / 13 || op.in.hidden_keys.as<uint8_t>()[query * s.keys + key] != 0) continue;
        double score = at(op.in.bias, head, key - query + s.queries - 1);
        for (int64_t i = 0; i < s.width; ++i) {
          score += at(op.in.q, row, head * s.width + i) * at(op.in.k, key_row, head / 2 * s.width + i) /
                   std::sqrt(5.0);
        }
        total += std::exp(score);
        weighted += std::exp(score) * at(op.in.v, key_row, head / 2 * s.width + col % s.width);
      }
      ASSERT_NEAR(at(op.out, row, col), total > 0 ? weighted / total : 0, 1e-5) << row << ", " << col;
    }
  }
}

}  // namespace
}  // namespace quaver::test
