// The GPU against the CPU: matrix products, alone and with what follows them.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <cmath>

#include "kernels/choice/choice.h"
#include "tests/kernels/attention_scenes.h"

namespace quaver::test {
namespace {

using enum DType;

struct Shape {
  int64_t m, n, k;
  std::string name() const { return fmt::format("{}x{}x{}", m, n, k); }
};

// FP8 tensor cores keep about 14 bits of a running sum.
Tolerance fp8_product(DType out) { return {out == bf16 ? 3e-3 : 1.5e-3}; }

GemmInput fp8_input(OpCase& t, DType dtype, int64_t rows, int64_t reduced, float deviation = 1) {
  constexpr float kSpread = 24;
  return {.data = t.normal(dtype, rows, reduced, kSpread), .scales = t.slot(kSpread / deviation)};
}

// Its scales have either sign, and differ from block to block.
GemmInput block_input(OpCase& t, DType dtype, int64_t rows, int64_t reduced, ScaleLayout layout,
                      float deviation = 1) {
  const auto [scale_rows, scale_cols] = block_scales_shape(layout, rows, reduced);
  return {t.normal(dtype, rows, reduced, 8), false, t.normal(f32, scale_rows, scale_cols, deviation), layout};
}

// A product whose values are about 1.
Gemm block_product(OpCase& t, DType a_type, int64_t m, int64_t n, int64_t k) {
  return {block_input(t, a_type, m, k, ScaleLayout::strips, 0.125F),
          block_input(t, e4m3, n, k, ScaleLayout::tiles, 0.125F / std::sqrt(static_cast<float>(k))),
          t.output(bf16, m, n)};
}

TEST(Devices, WideGemmInEveryLayout) {
  for (const DType dtype : {bf16, f16, f32}) {
    for (const Shape& s : {Shape{130, 72, 200}, Shape{51, 37, 19}, Shape{1, 128, 64}}) {
      for (const int layout : {0, 1, 2}) {  // as in fprop, dgrad and wgrad
        compare_devices(fmt::format("{} {} layout {}", name_of(dtype), s.name(), layout), [&](OpCase& t) {
          const auto input = [&](int64_t rows, bool transposed) {
            return GemmInput{transposed ? t.normal(dtype, s.k, rows) : t.normal(dtype, rows, s.k),
                             transposed};
          };
          const Gemm op{input(s.m, layout == 2), input(s.n, layout > 0),
                        layout == 2 ? t.normal(f32, s.m, s.n) : t.output(dtype, s.m, s.n),
                        layout == 0 ? t.normal(dtype, 1, s.n) : Tensor{}, layout == 2};
          t.run(op);
          t.expect("out", op.out, rounding_of(op.out.dtype));
        });
      }
    }
  }
}

TEST(Devices, Fp8Gemm) {
  for (const DType dtype : {bf16, f16, f32}) {
    for (const Shape& s :
         {Shape{384, 512, 384}, Shape{51, 80, 48}, Shape{1, 16, 16}, Shape{300, 1040, 400}}) {
      for (const int variant : {0, 1, 2}) {  // with a bias, plain, and accumulating
        compare_devices(fmt::format("{} {} variant {}", name_of(dtype), s.name(), variant), [&](OpCase& t) {
          const Gemm op{fp8_input(t, variant == 0 ? e4m3 : e5m2, s.m, s.k),
                        fp8_input(t, e4m3, s.n, s.k),
                        variant == 2 ? t.normal(dtype, s.m, s.n) : t.output(dtype, s.m, s.n),
                        variant == 0 ? t.normal(dtype, 1, s.n) : Tensor{},
                        variant == 2,
                        variant == 0};
          t.run(op);
          t.expect("out", op.out, fp8_product(dtype));
        });
      }
    }
  }
}

TEST(Devices, Fp8GemmWithABiasOverManyRows) {
  compare_devices("", [](OpCase& t) {
    const Gemm op{fp8_input(t, e4m3, 4400, 144),
                  fp8_input(t, e4m3, 400, 144),
                  t.output(bf16, 4400, 400),
                  t.normal(bf16, 1, 400, 8),
                  false,
                  true};
    t.run(op, Kernel::sm90_fused_gemm);
    t.expect("out", op.out, fp8_product(bf16));
  });
}

// With `listed` the rows have positions of their own, and the product a bias.
void compare_rotation(const Shape& s, int64_t head, int64_t turned, bool listed) {
  compare_devices(fmt::format("{}, heads of {}", s.name(), head), [&](OpCase& t) {
    const Gemm gemm{fp8_input(t, e4m3, s.m, s.k),
                    fp8_input(t, e4m3, s.n, s.k),
                    t.output(bf16, s.m, s.n),
                    listed ? t.normal(bf16, 1, s.n, 8) : Tensor{},
                    false,
                    true};
    const Rotate rotate{gemm.out.col_range(0, turned), unit_angles(t, 77, head),
                        listed ? t.random_ints(s.m, 0, 77) : Tensor{}, 75};
    t.run(GemmRotate{gemm, rotate}, Kernel::sm90_fused_gemm);
    t.expect("out", gemm.out, fp8_product(bf16));
  });
}

TEST(Devices, GemmWithRotation) {
  for (const bool listed : {false, true}) {
    compare_rotation({4099, 448, 144}, 64, 320, listed);
    compare_rotation({4400, 640, 144}, 128, 384, listed);
  }
}

// Large enough for its kernels to be timed, which must leave the sum alone.
TEST(Devices, TimedGemmAccumulatesOnce) {
  compare_devices("", [](OpCase& t) {
    const Gemm op{
        fp8_input(t, e5m2, 1024, 1024), fp8_input(t, e4m3, 1024, 1024), t.normal(f32, 1024, 1024), {}, true};
    t.run(op);
    t.expect("out", op.out, fp8_product(f32));
  });
}

TEST(Devices, BlockwiseGemm) {
  for (const ScaleLayout b_layout : {ScaleLayout::tiles, ScaleLayout::strips}) {
    for (const Shape& s : {Shape{256, 384, 640}, Shape{48, 80, 400}, Shape{16, 16, 16}}) {
      compare_devices(fmt::format("{} layout {}", s.name(), static_cast<int>(b_layout)), [&](OpCase& t) {
        const bool wgrad = b_layout == ScaleLayout::strips;
        const Gemm op{block_input(t, e4m3, s.m, s.k, ScaleLayout::strips),
                      block_input(t, e4m3, s.n, s.k, b_layout), t.normal(wgrad ? f32 : bf16, s.m, s.n),
                      wgrad ? Tensor{} : t.normal(bf16, 1, s.n), wgrad};
        t.run(op);
        t.expect("out", op.out, fp8_product(op.out.dtype));
      });
    }
  }
}

// Whole tiles, ragged ones, and more of them than the GPU has multiprocessors.
constexpr std::initializer_list<Shape> kFusedShapes = {{512, 512, 528}, {333, 400, 208}, {4608, 1280, 128}};

// What an activation writes: both FP8 forms, only the rows, all three forms, or 16 bits and their amax.
enum class Written : uint8_t { fp8, rows, all, measured };

CastOut activation_out(OpCase& t, int64_t rows, int64_t cols, Written written, DType fp8, bool sums) {
  CastOut out = t.cast_out(bf16, rows, cols, {written >= Written::all, true, sums}, fp8, 8);
  if (written == Written::rows || written == Written::measured) out.columns = {};
  if (written == Written::measured) out.rows = {};
  return out;
}

void expect_activation(OpCase& t, const std::string& name, const CastOut& out) {
  t.expect(name, out, {5e-3});
  if (!out.has_fp8()) t.expect_value(name + "'s amax", t.device().fetch<ScaleSlot>(out.slot)[0].amax, {2e-2});
}

void compare_activation(const Shape& s, Activation kind, bool gated, Written written = Written::fp8,
                        float dropout = 0) {
  const bool fuses = is_fusable(kind, gated) && s.m % 256 == 0 && s.n % 256 == 0;
  const Kernel kernel = fuses ? Kernel::sm90_fused_gemm : Kernel::gemm_then_rest;
  compare_devices(
      fmt::format("{} kind {} gated {}", s.name(), static_cast<int>(kind), gated), [&](OpCase& t) {
        const int64_t width = gated ? 2 * s.n : s.n;
        const Tensor bias = gated ? Tensor{} : t.normal(bf16, 1, width);
        const auto product = [&](DType a_type, int64_t n) {
          return Gemm{fp8_input(t, a_type, s.m, s.k),
                      fp8_input(t, e4m3, n, s.k, 0.1F),
                      t.output(bf16, s.m, n),
                      {},
                      false,
                      true};
        };
        const Gemm up = product(e4m3, width);
        Activate forward{up.out, bias, activation_out(t, s.m, s.n, written, e4m3, false), kind, gated};
        if (dropout > 0) forward.dropout = t.dropout(dropout, 0, s.m / 2);
        t.run(GemmActivate{up, forward}, kernel);
        t.expect("pre", up.out, fp8_product(bf16));
        expect_activation(t, "y", forward.y);

        for (const DType gradient : {e5m2, e4m3}) {
          const Gemm down = product(gradient, s.n);
          ActivateGrad backward{down.out,       t.normal(bf16, s.m, width),
                                bias,           activation_out(t, s.m, width, written, gradient, !gated),
                                kind,           gated,
                                forward.dropout};
          t.run(GemmActivateGrad{down, backward}, kernel);
          expect_activation(t, fmt::format("dx in {}", name_of(gradient)), backward.dx);
        }
      });
}

TEST(Devices, GemmWithActivation) {
  for (const Activation kind :
       {Activation::gelu_tanh, Activation::gelu_erf, Activation::relu, Activation::silu}) {
    for (const bool gated : {false, true}) {
      for (const Shape& s : kFusedShapes) {
        if (s.m < 1000 || kind == Activation::gelu_tanh) compare_activation(s, kind, gated);
      }
    }
  }
}

void compare_cross_entropy(const Shape& s, bool biased, bool blockwise = false) {
  compare_devices(s.name(), [&](OpCase& t) {
    const int64_t vocab = s.n - 47;
    Gemm gemm = blockwise ? block_product(t, e4m3, s.m, s.n, s.k)
                          : Gemm{.a = fp8_input(t, e4m3, s.m, s.k),
                                 .b = fp8_input(t, e4m3, s.n, s.k, 0.1F),
                                 .out = t.output(bf16, s.m, s.n),
                                 .fast_accumulation = true};
    if (biased) gemm.bias = t.normal(bf16, 1, s.n);
    const CrossEntropy loss{gemm.out,
                            vocab,
                            t.random_ints(s.m, -1, static_cast<int32_t>(vocab)),
                            t.output(f32, s.m, 2),
                            t.cast_out(bf16, s.m, s.n, {.fp8 = true}, e5m2, 4096),
                            t.batch_state(),
                            t.device().place(StepState{})};
    t.run(GemmCrossEntropy{gemm, loss}, Kernel::sm90_fused_gemm);
    t.expect("losses", loss.losses, {1e-3});
    t.expect("dlogits", loss.dlogits, {5e-3});
    t.expect_value("loss", t.device().fetch<StepState>(loss.state)[0].loss_sum, {1e-4});
  });
}

TEST(Devices, GemmWithCrossEntropy) {
  for (const Shape& s : kFusedShapes) {
    for (const bool biased : {false, true}) compare_cross_entropy(s, biased);
  }
}

// As under frozen weights, which have no gradient to read the transposed forms.
TEST(Devices, GemmWithActivationAndNoTransposedForms) {
  for (const bool gated : {false, true})
    compare_activation({512, 768, 272}, Activation::gelu_tanh, gated, Written::rows);
}

TEST(Devices, GemmWithActivationInSixteenBitsOrWithDropout) {
  for (const bool gated : {false, true}) {
    for (const Written written : {Written::all, Written::measured})
      compare_activation({512, 768, 272}, Activation::gelu_tanh, gated, written);
    compare_activation({512, 768, 272}, Activation::gelu_tanh, gated, Written::fp8, 0.25F);
  }
}

// A form's values, each times its scale. A scale must be the power of two that brings its strip's largest
// value nearest to the end of the type.
std::vector<float> read_strips(Device& device, const Tensor& codes, const Tensor& scales) {
  std::vector<float> values = device.read_floats(codes);
  const std::vector<float> inverses = device.read_floats(scales);
  int64_t wrong = 0;
  for (int64_t first = 0; first < codes.size(); first += kScaleBlock) {
    const float inverse =
        inverses[block_scale_index(ScaleLayout::strips, codes.rows, first / codes.cols, first % codes.cols)];
    float largest = 0;
    for (int64_t i = first; i < first + kScaleBlock; ++i) {
      largest = std::max(largest, std::abs(values[i]));
      values[i] *= inverse;
    }
    int exponent = 0;
    const bool fills = largest == 0 ? inverse == 1 : largest >= fp8_max(codes.dtype) / 2;
    wrong += fills && std::frexp(inverse, &exponent) == 0.5F ? 0 : 1;
  }
  EXPECT_EQ(wrong, 0) << codes.describe() << " on " << device.name();
  return values;
}

// A difference in the last place of an amax can double a scale, so the devices are compared on what the codes
// stand for.
void expect_strips(OpCase& t, const std::string& name, const BlockCast& cast) {
  for (const auto& [codes, scales] :
       {std::pair{cast.rows, cast.row_scales}, {cast.columns, cast.column_scales}}) {
    if (!codes) continue;
    t.expect_codes(name + " " + codes.describe(), codes.dtype, read_strips(t.device(), codes, scales),
                   {5e-3});
  }
  t.expect_value(name + "'s amax", t.device().fetch<ScaleSlot>(cast.watcher)[0].amax, {2e-2});
}

void compare_block_activation(const Shape& s, Activation kind, bool gated, bool transposes = true) {
  const auto test = [&](OpCase& t) {
    const int64_t width = gated ? 2 * s.n : s.n;
    const Tensor bias = gated ? Tensor{} : t.normal(bf16, 1, width);
    const auto cast_of = [&](const CastOut& out, DType fp8) {
      BlockCast cast = t.block_cast(out.wide, ScaleLayout::strips, fp8);
      if (!transposes) cast.columns = cast.column_scales = {};
      return cast;
    };
    const Gemm up = block_product(t, e4m3, s.m, width, s.k);
    Activate forward{up.out, bias, t.cast_out(bf16, s.m, s.n, {.wide = true}), kind, gated};
    forward.then = cast_of(forward.y, e4m3);
    t.run(GemmActivate{up, forward}, Kernel::sm90_fused_gemm);
    t.expect("pre", up.out, fp8_product(bf16));
    expect_strips(t, "y", forward.then);

    for (const DType gradient : {e5m2, e4m3}) {
      const Gemm down = block_product(t, gradient, s.m, s.n, s.k);
      ActivateGrad backward{down.out, t.normal(bf16, s.m, width),
                            bias,     t.cast_out(bf16, s.m, width, {.wide = true, .sums = !gated}),
                            kind,     gated};
      backward.then = cast_of(backward.dx, gradient);
      t.run(GemmActivateGrad{down, backward}, Kernel::sm90_fused_gemm);
      expect_strips(t, fmt::format("dx in {}", name_of(gradient)), backward.then);
      t.expect("sums", backward.dx.column_sums, {5e-3});
    }
  };
  compare_devices(fmt::format("{} kind {} gated {}", s.name(), static_cast<int>(kind), gated), test);
}

TEST(Devices, BlockwiseGemmWithActivation) {
  for (const bool gated : {false, true}) {
    for (const Activation kind :
         {Activation::gelu_tanh, Activation::gelu_erf, Activation::relu, Activation::silu}) {
      if (is_fusable(kind, gated)) compare_block_activation({512, 512, 656}, kind, gated);
    }
    compare_block_activation({4608, 1280, 16}, Activation::gelu_tanh, gated);
    compare_block_activation({256, 768, 272}, Activation::gelu_tanh, gated, false);
  }
}

TEST(Devices, BlockwiseGemmWithCrossEntropy) {
  for (const Shape& s :
       {Shape{512, 512, 656}, Shape{336, 400, 208}, Shape{16, 80, 16}, Shape{1040, 14000, 16}}) {
    for (const bool biased : {false, true}) compare_cross_entropy(s, biased, true);
  }
}

// Each cluster takes more tiles than its queue has places, and the loader is as far ahead as it can be.
TEST(Devices, FusedGemmDealsManyShallowTiles) { compare_cross_entropy({3000, 14000, 16}, true); }

// Too small to be timed against cuBLASLt, and deep enough to go round the ring of stages.
TEST(Races, FusedGemms) {
  compare_activation({256, 256, 528}, Activation::gelu_tanh, false);
  compare_activation({256, 256, 528}, Activation::silu, true);
  compare_activation({256, 256, 144}, Activation::silu, true, Written::all, 0.25F);
  compare_rotation({4100, 192, 16}, 64, 128, true);
  compare_cross_entropy({256, 400, 528}, false);
  compare_cross_entropy({16, 256 * 140, 16}, true);  // a cluster takes several tiles
}

TEST(Races, BlockwiseFusedGemms) {
  compare_block_activation({256, 256, 400}, Activation::gelu_tanh, false);
  compare_block_activation({256, 256, 400}, Activation::silu, true);
  compare_cross_entropy({16, 256 * 140, 16}, true, true);
}

}  // namespace
}  // namespace quaver::test
