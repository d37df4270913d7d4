// The GPU against the CPU: ops that work on rows and elements.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include "tests/kernels/op_case.h"

namespace quaver::test {
namespace {

using enum DType;
using Shapes = std::initializer_list<std::pair<int64_t, int64_t>>;
using ShapeTest = std::function<void(OpCase&, DType, int64_t, int64_t)>;

// Whole tiles, ragged tiles, and widths that are no whole runs. Every row count is a multiple of 3.
constexpr Shapes kShapes = {{384, 256}, {51, 80}, {135, 400}, {3, 16}, {33, 72}, {18, 37}};

void for_shapes(const std::string& what, Shapes shapes, const ShapeTest& test,
                const DeviceOptions& options = {}) {
  for (const DType dtype : {bf16, f16, f32}) {
    for (const auto& shape : shapes) {
      compare_devices(
          fmt::format("{} {} {}x{}", what, name_of(dtype), shape.first, shape.second),
          [&](OpCase& t) { test(t, dtype, shape.first, shape.second); }, options);
    }
  }
}

TEST(Devices, Cast) {
  for (const DType fp8 : {e4m3, e5m2}) {
    for_shapes("all forms", kShapes, [&](OpCase& t, DType dtype, int64_t n, int64_t d) {
      const Cast op{t.normal(dtype, n, d + 8, 8).col_range(8, d),
                    t.cast_out(bf16, n, d, {fp8 == e4m3, true, true}, fp8)};
      t.run(op);
      t.expect("y", op.y, kSameBits);
    });
  }
}

TEST(Devices, CastFromBf16ToFp16) {
  compare_devices("", [](OpCase& t) {
    const Cast op{t.normal(bf16, 135, 400, 1e-3F), t.cast_out(f16, 135, 400, {.wide = true})};
    t.run(op);
    t.expect("y", op.y, kSameBits);
  });
}

TEST(Devices, InitializeAndZero) {
  for_shapes("", {{33, 72}}, [](OpCase& t, DType dtype, int64_t n, int64_t d) {
    const Tensor out = t.output(dtype, n, d);
    t.run(Initialize{out, 1, 0.5F, 9});
    t.run(Zero{out.row_range(3, 4)});
    t.expect("out", out, kSameBits);
  });
}

TEST(Devices, MeasureScale) {
  const auto test = [](OpCase& t, DType dtype, int64_t n, int64_t d) {
    const MeasureScale op{t.normal(dtype, n, d),
                          t.slot(1),
                          t.slot(1),
                          e5m2,
                          n % 2 == 0 ? ScaleRule::exact : ScaleRule::pow2,
                          1};
    t.run(op);
    const ScaleSlot slot = t.device().fetch<ScaleSlot>(op.slot)[0];
    t.expect_value("scale", slot.scale, kSameBits);
    t.expect_value("scale_inv", slot.scale_inv, kSameBits);
    t.expect_value("amax", t.device().fetch<ScaleSlot>(op.watcher)[0].amax, kSameBits);
  };
  for_shapes("", kShapes, test);
  for_shapes("thin", {{336, 16}}, test);
}

TEST(Devices, AProducerWithNoFp8FormFindsTheAmax) {
  for_shapes("", kShapes, [](OpCase& t, DType dtype, int64_t n, int64_t d) {
    const Cast op{t.normal(dtype, n, d), {.wide = t.output(bf16, n, d), .slot = t.slot(0.5F)}};
    t.run(op);
    t.run(MeasureScale{.slot = op.y.slot});
    float amax = 0;
    for (const float value : t.device().read_floats(op.y.wide)) amax = std::max(amax, std::abs(value));
    EXPECT_FLOAT_EQ(t.device().fetch<ScaleSlot>(op.y.slot)[0].scale, 448 / amax);
  });
}

TEST(Devices, BlockCast) {
  for (const ScaleLayout layout : {ScaleLayout::strips, ScaleLayout::tiles}) {
    for_shapes("", {{384, 256}, {135, 400}, {3, 16}}, [&](OpCase& t, DType dtype, int64_t n, int64_t d) {
      const BlockCast op = t.block_cast(t.normal(dtype, n, d, 1.3F), layout, dtype == f16 ? e5m2 : e4m3);
      t.run(op);
      for (const Tensor& result : {op.rows, op.row_scales, op.columns, op.column_scales})
        t.expect(result.describe(), result, kSameBits);
      t.expect_value("amax", t.device().fetch<ScaleSlot>(op.watcher)[0].amax, kSameBits);
    });
  }
}

// An op with a `then` gives the bits of the two ops in turn on the same device, and the same column sums.
template <typename Producer>
void expect_block_cast_in_one_pass(OpCase& t, Producer op, CastOut Producer::*result) {
  CastOut& out = op.*result;
  const auto results = [&](bool handed_over) {
    out.wide = t.output(out.wide.dtype, out.wide.rows, out.wide.cols);
    if (out.column_sums) out.column_sums = t.device().zeros(f32, 1, out.wide.cols);
    BlockCast cast = t.block_cast(out.wide, ScaleLayout::strips, e4m3);
    for (const Tensor& scales : {cast.row_scales, cast.column_scales}) t.run(Zero{scales});
    op.then = handed_over ? cast : BlockCast{};
    t.run(op);
    if (!handed_over) t.run(cast);
    std::vector<std::vector<float>> all = {{t.device().fetch<ScaleSlot>(cast.watcher)[0].amax}};
    for (const Tensor& form : {cast.rows, cast.row_scales, cast.columns, cast.column_scales})
      all.push_back(t.device().read_floats(form));
    t.expect("sums", out.column_sums, rounding_of(out.wide.dtype));
    return all;
  };
  EXPECT_TRUE(results(true) == results(false)) << op.label() << " on " << t.device().name();
}

void block_cast_producers(OpCase& t, DType dtype, int64_t n, int64_t d) {
  for (const bool gated : {false, true}) {
    const int64_t width = gated ? 2 * d : d;
    const Activate forward{t.normal(dtype, n, width, 2),
                           t.normal(dtype, 1, width),
                           t.cast_out(dtype, n, d, {}),
                           Activation::silu,
                           gated,
                           t.dropout(0.2F, 0, n / 3)};
    expect_block_cast_in_one_pass(t, forward, &Activate::y);
    expect_block_cast_in_one_pass(
        t,
        ActivateGrad{t.normal(dtype, n, d), forward.x, forward.bias,
                     t.cast_out(dtype, n, width, {.sums = true}), forward.kind, gated, forward.dropout},
        &ActivateGrad::dx);
  }
  expect_block_cast_in_one_pass(
      t,
      CrossEntropy{t.normal(dtype, n, d, 3), d - 5, t.random_ints(n, -1, static_cast<int32_t>(d - 5)),
                   t.output(f32, n, 2), t.cast_out(dtype, n, d, {.sums = true}), t.batch_state(),
                   t.device().place(StepState{})},
      &CrossEntropy::dlogits);
}

TEST(Devices, ProducersThatCastByBlocks) {
  for_shapes("", {{135, 256}, {135, 400}, {3, 16}}, block_cast_producers);
}

TEST(Races, ProducersThatCastByBlocks) {
  compare_devices("", [](OpCase& t) { block_cast_producers(t, bf16, 135, 128); });
}

TEST(Devices, Activations) {
  for (const Activation kind :
       {Activation::gelu_tanh, Activation::gelu_erf, Activation::relu, Activation::silu}) {
    for (const bool gated : {false, true}) {
      const std::string what = fmt::format("kind {} gated {}", static_cast<int>(kind), gated);
      for_shapes(what, {{135, 400}, {33, 72}, {18, 37}}, [&](OpCase& t, DType dtype, int64_t n, int64_t d) {
        const int64_t width = gated ? 2 * d : d;
        const bool extras = kind == Activation::gelu_tanh || kind == Activation::relu;
        const Activate forward{t.normal(dtype, n, width, 2),
                               extras ? t.normal(dtype, 1, width) : Tensor{},
                               t.cast_out(dtype, n, d, {!extras, true}),
                               kind,
                               gated,
                               t.dropout(extras ? 0.2F : 0, 0, n / 3)};
        const ActivateGrad backward{t.normal(dtype, n, d),
                                    forward.x,
                                    forward.bias,
                                    t.cast_out(dtype, n, width, {!extras, true, extras}, e5m2),
                                    kind,
                                    gated,
                                    forward.dropout};
        t.run(forward);
        t.run(backward);
        t.expect("y", forward.y, rounding_of(dtype));
        t.expect("dx", backward.dx, rounding_of(dtype));
      });
    }
  }
}

void norm_case(OpCase& t, DType dtype, int64_t n, int64_t d, NormKind kind, bool extras) {
  const auto vector = [&](bool present) { return present ? t.normal(dtype, 1, d) : Tensor{}; };
  const NormSettings norm{kind,
                          1e-5F,
                          vector(kind != NormKind::none),
                          t.dropout(extras ? 0.1F : 0, extras ? 0.3F : 0, n / 3),
                          t.dropout(extras ? 0.1F : 0, 0, n / 3),
                          extras ? 0.5F : 1};
  const bool layer = kind == NormKind::layer;
  const AddNorm forward{
      norm,          t.normal(dtype, n, d), t.normal(dtype, n, d), vector(layer),
      vector(layer), t.output(dtype, n, d), t.output(f32, n, 2),   t.cast_out(dtype, n, d, {extras, true})};
  t.run(forward);
  t.expect("sum", forward.sum, rounding_of(dtype));
  t.expect("stats", forward.stats, {1e-4});
  t.expect("y", forward.y, rounding_of(dtype));

  const AddNorm again{.norm = norm,
                      .stream = forward.sum,
                      .beta = forward.beta,
                      .stats = forward.stats,
                      .y = t.cast_out(dtype, n, d, {extras, true})};
  t.run(again);
  const auto bytes_of = [&](const CastOut& y) { return t.device().fetch<uint8_t>(y.rows ? y.rows : y.wide); };
  EXPECT_TRUE(bytes_of(again.y) == bytes_of(forward.y)) << "recomputing from the sum changes y";

  const AddNormGrad backward{norm,
                             t.normal(dtype, n, d),
                             t.normal(dtype, n, d),
                             extras,
                             forward.sum,
                             forward.stats,
                             t.output(dtype, n, d),
                             t.cast_out(dtype, n, d, {extras, true, layer}, e5m2),
                             t.normal(f32, 1, d),
                             layer ? t.normal(f32, 1, d) : Tensor{}};
  t.run(backward);
  t.expect("dsum", backward.dsum, rounding_of(dtype));
  t.expect("dbranch", backward.dbranch, rounding_of(dtype));
  t.expect("dgamma", backward.dgamma, {1e-4});
  t.expect("dbeta", backward.dbeta, {1e-5});
}

TEST(Devices, Norms) {
  for (const NormKind kind : {NormKind::layer, NormKind::rms, NormKind::none}) {
    for (const bool extras : {false, true}) {
      for_shapes(
          fmt::format("kind {} extras {}", static_cast<int>(kind), extras),
          {{135, 400}, {3, 16}, {33, 72}, {18, 37}},
          [&](OpCase& t, DType dtype, int64_t n, int64_t d) { norm_case(t, dtype, n, d, kind, extras); });
    }
  }
}

TEST(Devices, NormsOfWideRowsAndManyRows) {
  for (const auto& shape : Shapes{{39, 4096}, {21, 4112}, {18, 8192}, {3300, 400}, {36000, 16}}) {
    compare_devices(fmt::format("{}x{}", shape.first, shape.second), [&](OpCase& t) {
      norm_case(t, bf16, shape.first, shape.second, NormKind::layer, false);
      if (shape.second > 4096) norm_case(t, bf16, shape.first, shape.second, NormKind::rms, true);
    });
  }
}

TEST(Races, WidestNorms) {
  compare_devices("", [](OpCase& t) { norm_case(t, bf16, 18, 4112, NormKind::layer, false); });
}

TEST(Devices, Rotate) {
  for_shapes("", {{51, 64}, {51, 16}, {18, 6}}, [](OpCase& t, DType dtype, int64_t n, int64_t d) {
    const Tensor x = t.normal(dtype, n, 5 * d);
    const Tensor angles = t.normal(f32, n, d);
    t.run(Rotate{.x = x.col_range(0, 3 * d), .angles = angles, .sequence = n / 3});
    t.run(Rotate{x.col_range(3 * d, d), angles, t.random_ints(n, 0, static_cast<int32_t>(n)), n, true});
    t.expect("x", x, rounding_of(dtype));
  });
}

TEST(Devices, RotateWithCast) {
  for_shapes("", {{300, 128}, {384, 64}, {384, 128}, {51, 64}, {51, 16}, {18, 48}},
             [](OpCase& t, DType dtype, int64_t n, int64_t d) {
               const Cast cast{t.normal(dtype, n, 4 * d),
                               t.cast_out(dtype, n, 4 * d, {.fp8 = true, .sums = true}, e5m2)};
               const Tensor positions = d == 64 ? t.random_ints(n, 0, static_cast<int32_t>(n / 3)) : Tensor{};
               t.run(RotateCast{{cast.x.col_range(0, 3 * d), t.normal(f32, n / 3, d), positions, n / 3, true},
                                cast});
               t.expect("y", cast.y, rounding_of(dtype));
             });
}

TEST(Devices, RelativeBias) {
  for_shapes("", {{70, 70}, {5, 133}}, [](OpCase& t, DType dtype, int64_t queries, int64_t keys) {
    const RelativeBias forward{t.normal(dtype, 8, 3), t.random_ints(queries + keys - 1, 0, 8),
                               t.output(dtype, 3, queries + keys - 1)};
    const RelativeBiasGrad backward{t.normal(f32, 3, queries + keys - 1), forward.buckets,
                                    t.normal(f32, 8, 3)};
    t.run(forward);
    t.run(backward);
    t.expect("bias", forward.bias, kSameBits);
    t.expect("dtable", backward.dtable, {1e-5});
  });
}

TEST(Devices, Embeddings) {
  for (const bool deterministic : {false, true}) {
    const auto test = [&](OpCase& t, DType dtype, int64_t n, int64_t d) {
      const Lookup tokens{t.normal(dtype, 300, d), t.random_ints(n, 250, 300)};
      const Lookup positions{t.normal(dtype, n, d), {}, n / 3};
      const Embed op{{tokens, {}, positions}, t.output(dtype, n, d)};
      t.run(op);
      t.expect("out", op.out, kSameBits);
      for (Lookup lookup : {tokens, positions}) {
        lookup.table = t.normal(f32, lookup.table.rows, d);
        t.run(EmbedGrad{t.normal(dtype, n, d), lookup});
        t.expect("grad", lookup.table, deterministic ? kSameBits : Tolerance{1e-6});
      }
    };
    for_shapes(deterministic ? "in order" : "atomic", kShapes, test, {.deterministic = deterministic});
  }
}

TEST(Devices, CrossEntropy) {
  for_shapes("", {{135, 400}, {256, 384}, {3, 50304}, {18, 37}},
             [](OpCase& t, DType dtype, int64_t n, int64_t d) {
               const int64_t vocab = d - 21;
               const CrossEntropy op{t.normal(dtype, n, d, 3),
                                     vocab,
                                     t.random_ints(n, -1, static_cast<int32_t>(vocab)),
                                     t.output(f32, n, 2),
                                     t.cast_out(dtype, n, d, {n == 135, true, true}, e5m2, 4096),
                                     t.batch_state(),
                                     t.device().place(StepState{.loss_sum = 1, .loss_scale = 4})};
               t.run(op);
               t.expect("losses", op.losses, {1e-6});
               t.expect("dlogits", op.dlogits, rounding_of(dtype));
               t.expect_value("loss", t.device().fetch<StepState>(op.state)[0].loss_sum, {1e-6});
             });
}

}  // namespace
}  // namespace quaver::test
