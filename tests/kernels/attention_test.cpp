#include <fmt/format.h>
#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "tests/kernels/attention_scenes.h"

namespace quaver::test {
namespace {

using enum DType;

const std::vector<Scene> kScenes = {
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

TEST(Devices, AttentionWithWideHeads) {
  compare({.name = "256",
           .queries = 136,
           .keys = 136,
           .heads = 2,
           .kv_heads = 1,
           .width = 256,
           .causal = true,
           .kernel = Kernel::cudnn_attention},
          bf16);
  compare({.name = "256, a window",
           .queries = 136,
           .keys = 136,
           .heads = 2,
           .kv_heads = 1,
           .width = 256,
           .causal = true,
           .window = 40,
           .kernel = Kernel::cudnn_attention},
          bf16);
  compare({.name = "96, a window both ways",
           .queries = 136,
           .keys = 136,
           .heads = 2,
           .kv_heads = 2,
           .width = 96,
           .window = 40,
           .kernel = Kernel::cudnn_attention},
          bf16);
  compare({.name = "192",
           .queries = 70,
           .keys = 70,
           .heads = 2,
           .kv_heads = 1,
           .width = 192,
           .causal = true,
           .kernel = Kernel::plain_attention},
          bf16);
}

// What our own kernels take. Some have more work than the GPU has multiprocessors.
const std::vector<Scene> kTensorCoreScenes = {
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
    scene.kernel = Kernel::sm90_attention;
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
      // The other gradients cancel too far to compare.
      op.coarse_dq = true;
      t.run(op, Kernel::sm90_bounded_attention);
      t.expect("dv", op.dv.row_range(640, 320), {6e-3});
    });
  };
  for (const int64_t width : {64, 128}) {
    for (const bool causal : {false, true}) check(width, causal);
  }
}

TEST(Devices, ASampleWithNoKeysHasNoGradients) {
  for (const DType dtype : {bf16, f16}) {
    compare_devices(std::string(name_of(dtype)), [&](OpCase& t) {
      AttentionGrad op = grad_op(t, {"", 128, 128, 2, 2, 64}, dtype);
      op.in.key_lengths = t.ints({0, 70, 128});
      t.run(Attention{op.in, {op.out}, op.stats});
      t.run(op);
      for (const Tensor& result : {op.out, op.dq, op.dk, op.dv}) {
        t.expect("result", result, {6e-3});
        EXPECT_TRUE(t.device().read_floats(result.row_range(0, 128)) ==
                    std::vector<float>(128 * result.cols));
      }
    });
  }
}

TEST(Devices, AttentionWithCasts) {
  for (const Scene& scene : kTensorCoreScenes) {
    if (scene.heads == 50) continue;
    compare_with_casts(scene, Turning::none);
    if (scene.queries != scene.keys) continue;
    compare_with_casts(scene, scene.padded ? Turning::by_position : Turning::by_row);
    if (!scene.bias) compare_with_casts(scene, Turning::normed);
  }
  for (const Turning turning : {Turning::none, Turning::by_row, Turning::normed}) {
    compare_with_casts({"several units a block", 128, 128, 50, 50, turning == Turning::none ? 64 : 128, true},
                       turning);
    compare_with_casts({"wide heads", 160, 160, 4, 2, 128, true}, turning);
    compare_with_casts({"the widest heads", 72, 72, 2, 1, 256, true}, turning);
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
