// The GPU against the CPU: attention where each query has a range of keys of its own, and with dropout.
#include <gtest/gtest.h>

#include "core/random.h"
#include "kernels/choice/choice.h"
#include "tests/kernels/attention_scenes.h"

namespace quaver::test {
namespace {

using enum DType;

// Both widths of the tensor-core kernel, with and without a causal mask and dropout.
void compare_bounded(Scene scene) {
  scene.kernel = Kernel::sm90_bounded_attention;
  scene.coarse_dq = true;
  for (const int variant : {0, 1, 2, 3, 4, 5, 6, 7}) {
    scene.width = variant % 2 == 0 ? 64 : 128;
    scene.causal = variant / 2 % 2 == 0;
    scene.dropout = variant < 4 ? 0 : 0.25F;
    const bool crosses = scene.queries != scene.keys || !scene.key_lengths.empty();
    if ((scene.bias && scene.width == 128) || (scene.causal && crosses)) continue;
    SCOPED_TRACE(variant);
    compare(scene, bf16);
  }
}

Scene packed_scene(const char* name, int64_t rows, std::vector<int32_t> lengths) {
  return {.name = name,
          .queries = rows,
          .keys = rows,
          .heads = 2,
          .kv_heads = 1,
          .width = 16,
          .query_lengths = std::move(lengths)};
}

std::vector<Scene> packed_scenes() {
  std::vector scenes = {
      packed_scene("single tokens", 256, {1, 1, 1, 60, 1, 1, 90, 1, 100}),
      packed_scene("bounds at and beside tile edges", 768, {64, 63, 1, 129, 127, 128, 191, 65}),
      packed_scene("mostly empty", 1024, {37, 20}),
      packed_scene("ragged pass", 333, {200, 130}),
      packed_scene("packed, a window", 512, {300, 20, 190}),
      packed_scene("packed, a bias", 512, {150, 1, 230, 100}),
      packed_scene("packed, cross", 256, {30, 1, 140, 60})};
  scenes[4].window = 70;
  scenes[5].bias = true;
  scenes[5].kv_heads = 2;
  scenes[6].keys = 640;
  scenes[6].key_lengths = {200, 65, 127, 190};
  return scenes;
}

TEST(Devices, AttentionOverPackedSamples) {
  for (Scene scene : packed_scenes()) {
    compare_bounded(scene);
    scene.dropout = 0.25F;
    scene.kernel = Kernel::plain_attention;
    compare(scene, f32);
  }
}

// More units of work than the GPU has multiprocessors, of many sizes.
TEST(Devices, AttentionOverManyPackedSamples) {
  std::vector<int32_t> lengths(24);
  for (int i = 0; i < 24; ++i)
    lengths[i] = 1 + static_cast<int32_t>(random_u64(3, 0, i) % (i % 4 == 0 ? 300 : 40));
  Scene scene = packed_scene("many", 2560, lengths);
  scene.heads = 12;
  scene.kv_heads = 12;
  scene.causal = true;
  scene.kernel = Kernel::sm90_bounded_attention;
  for (const int64_t width : {64, 128}) {
    scene.width = width;
    compare(scene, bf16);
  }
}

TEST(Devices, AttentionInAWindow) {
  for (const int64_t window : {2, 64, 65, 200}) {
    SCOPED_TRACE(window);
    Scene scene{.name = "window",
                .queries = 320,
                .keys = 320,
                .heads = 2,
                .kv_heads = 1,
                .width = 16,
                .window = window};
    compare(scene, f32);
    compare_bounded(scene);
  }
}

// Each query has one key, so the output is v, and dq and dk vanish but for rounding.
TEST(Devices, AttentionInAWindowOfOne) {
  for (const int64_t width : {64, 128}) {
    compare_devices("", [&](OpCase& t) {
      const AttentionGrad op = run_both(t,
                                        {.name = "",
                                         .queries = 200,
                                         .keys = 200,
                                         .heads = 2,
                                         .kv_heads = 2,
                                         .width = width,
                                         .causal = true,
                                         .window = 1,
                                         .kernel = Kernel::sm90_bounded_attention},
                                        bf16);
      t.expect("out", op.out, {6e-3});
      t.expect("dv", op.dv, {6e-3});
      for (const Tensor& gradient : {op.dq, op.dk}) {
        for (const float value : t.device().read_floats(gradient)) ASSERT_NEAR(value, 0, 0.05);
      }
    });
  }
}

TEST(Devices, AttentionOverRaggedAndIsolatedSamples) {
  compare_bounded({"ragged", 200, 200, 3, 1});
  compare_bounded({"short", 17, 17, 2, 2});
  compare_bounded({"ragged, cross, padded", 72, 300, 2, 2, 0, false, true});
  compare_bounded({"segments", 256, 256, 2, 2, 0, false, false, true});
  compare_bounded({"ragged, bias, padded", 264, 264, 2, 2, 0, false, true, false, false, true});
}

TEST(Devices, AttentionWithDropoutOverWholeSamples) {
  for (const bool causal : {false, true}) {
    compare({.name = "dropout",
             .queries = 256,
             .keys = 256,
             .heads = 30,
             .kv_heads = 30,
             .width = 64,
             .causal = causal,
             .bias = causal,
             .dropout = 0.1F,
             .kernel = Kernel::sm90_bounded_attention},
            bf16);
  }
}

TEST(Devices, AttentionThatDropsEverything) {
  compare({.name = "no survivors",
           .queries = 128,
           .keys = 128,
           .heads = 2,
           .kv_heads = 2,
           .width = 64,
           .dropout = 1,
           .kernel = Kernel::sm90_bounded_attention},
          bf16);
}

TEST(Devices, PackedAttentionWithCasts) {
  for (Scene scene : packed_scenes()) {
    scene.kernel = Kernel::sm90_bounded_attention;
    for (const int64_t width : {64, 128}) {
      scene.width = scene.bias ? 64 : width;
      scene.causal = scene.key_lengths.empty();
      scene.dropout = width == 64 ? 0.1F : 0;
      compare_with_casts(scene, !scene.causal ? Turning::none
                                : width == 64 ? Turning::by_position
                                              : Turning::normed);
    }
  }
}

TEST(Races, PackedAttentionWithOtherHeads) {
  Scene scene = packed_scene("packed", 272, {1, 130, 120});
  scene.kernel = Kernel::portable_attention;
  scene.causal = true;
  for (const int64_t width : {96, 256}) {
    scene.width = width;
    scene.dropout = width == 96 ? 0.1F : 0;
    scene.window = width == 96 ? 0 : 70;
    compare_with_casts(scene, width == 96 ? Turning::by_position : Turning::normed);
  }
}

TEST(Devices, AttentionByQueryHead) {
  for (const int64_t width : {64, 128}) {
    Scene regular{"regular", 1024, 1024, 4, 2, width, true};
    regular.coarse_dq = true;
    regular.kernel = Kernel::sm90_attention;
    Scene packed = packed_scene("packed", 1200, {1, 1030, 129});
    packed.kernel = Kernel::sm90_bounded_attention;
    packed.heads = 3;
    packed.kv_heads = 1;
    packed.width = width;
    packed.causal = true;
    packed.dropout = 0.25F;
    for (const Scene& scene : {regular, packed}) {
      OpCase shapes(cpu_device());
      EXPECT_TRUE(deals_by_query_head(grad_op(shapes, scene, DType::bf16).in));
      compare_with_casts(scene, width == 64 ? Turning::by_position : Turning::normed);
    }
  }
}

// The suite Races is small enough for compute-sanitizer's racecheck, and runs no library's kernels.
TEST(Races, RegularAttention) {
  // More units than multiprocessors, so that some are drawn.
  compare_with_casts({.name = "regular",
                      .queries = 128,
                      .keys = 128,
                      .heads = 46,
                      .kv_heads = 46,
                      .width = 64,
                      .causal = true,
                      .kernel = Kernel::sm90_attention},
                     Turning::none);
}

// Scores that rise so far that a warp makes them again, with each kind of mask.
TEST(Races, SteepScores) {
  for (const int variant : {0, 1, 2, 3}) {
    Scene scene = packed_scene("steep", 384, {1, 130, 200});
    scene.kernel = Kernel::sm90_bounded_attention;
    scene.query_deviation = 30;
    scene.causal = variant == 0;
    scene.width = variant == 1 ? 128 : 64;
    scene.dropout = variant == 2 ? 0.25F : 0;
    scene.bias = variant == 3;
    compare_devices(fmt::format("variant {}", variant), [&](OpCase& t) {
      const AttentionGrad op = run_both(t, scene, bf16);
      t.expect("out", op.out, {6e-3});
      t.expect("dv", op.dv, {6e-3});
    });
  }
}

TEST(Races, BoundedAttention) {
  Scene scene = packed_scene("packed", 384, {1, 130, 200});
  scene.kernel = Kernel::sm90_bounded_attention;
  scene.causal = true;
  for (const int variant : {0, 1, 2, 3, 4}) {
    scene.width = variant % 2 == 0 ? 64 : 128;
    scene.dropout = variant < 2 ? 0 : 0.25F;
    scene.bias = variant == 4;
    scene.kv_heads = scene.bias ? 2 : 1;
    compare_with_casts(scene, variant < 2 ? Turning::normed : Turning::none);
  }
}

}  // namespace
}  // namespace quaver::test
