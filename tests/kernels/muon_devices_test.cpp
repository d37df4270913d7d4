// The GPU against the CPU: Muon's ops, and the average of weights.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <cmath>

#include "tests/kernels/op_case.h"

namespace quaver::test {
namespace {

using enum DType;

Tensor muon_state(OpCase& t, bool skipped) {
  StepState state{.step = 4, .updates = 3};
  state.lr = 0.5F;
  state.grad_multiplier = 0.25F;
  state.skipped = skipped ? 1 : 0;
  return t.device().place(state);
}

void compare_momenta(DType dtype, int64_t count, int64_t rows, int64_t cols, bool skipped) {
  compare_devices(
      fmt::format("{} {} of {}x{}, skipped {}", name_of(dtype), count, rows, cols, skipped), [&](OpCase& t) {
        MuonMomentum op{{},
                        t.output(dtype, count * rows, cols),
                        t.output(f32, count, 1),
                        {0.95F, 0.85F, 10},
                        muon_state(t, skipped)};
        for (int64_t i = 0; i < count; ++i)
          op.matrices.push_back(
              {t.normal(i % 2 == 0 ? f32 : dtype, rows, cols), t.normal(dtype, rows, cols, 0.1F)});
        t.run(op);
        for (const auto& [grad, momentum] : op.matrices) {
          t.expect("grad", grad, kSameBits);
          t.expect("momentum", momentum, rounding_of(dtype));
        }
        t.expect("directions", op.directions, rounding_of(dtype));
        t.expect("squares", op.squares, rounding_of(f32));
        Tensor normalized = op.directions;
        if (dtype == bf16) normalized.dtype = f16;
        t.run(NormalizeStack{op.directions, normalized, op.squares, 1.05F});
        t.expect("normalized", normalized, rounding_of(dtype));
      });
}

TEST(Devices, MuonMomentum) {
  for (const DType dtype : {bf16, f32}) {
    for (const bool skipped : {false, true}) {
      compare_momenta(dtype, 3, 136, 264, skipped);
      compare_momenta(dtype, 2, 7, 9, skipped);
    }
    compare_momenta(dtype, 260, 8, 8, false);  // more than one launch takes
  }
}

// Every pair of stackings that the iteration uses, for matrices [n, m] and their transposes. A symmetric
// result is judged by a product that reads it, since a device need not write all of it.
void compare_stacked_gemms(DType dtype, int64_t count, int64_t n, int64_t m) {
  const Kernel kernel = dtype == f16 ? Kernel::sm90_stacked_gemm : Kernel::plain_stacked_gemm;
  compare_devices(fmt::format("{} {} of {}x{}", name_of(dtype), count, n, m), [&](OpCase& t) {
    using enum Stacking;
    for (const bool tall : {false, true}) {
      const Tensor x =
          t.normal(dtype, count * (tall ? m : n), tall ? n : m, 1 / std::sqrt(static_cast<float>(m)));
      const StackedInput gram{t.output(dtype, count * n, n), symmetric};
      const StackedInput polynomial{t.output(dtype, count * n, n), symmetric};
      const StackedInput side{x, tall ? transposed : rows};
      t.run(StackedGemm{side, side, gram.data, count, true}, kernel);
      t.run(StackedGemm{gram, gram, polynomial.data, count, true, 0.5F, gram.data, -0.25F, 2}, kernel);
      for (const StackedInput& square : {gram, polynomial}) {
        StackedGemm product{square, {x, transposed}, t.output(dtype, x.rows, x.cols), count};
        if (tall) product = {{x}, square, product.out, count, false, -1, x, 3};
        t.run(product, kernel);
        t.expect(tall ? "x q" : "q x", product.out, rounding_of(dtype));
      }
    }
  });
}

TEST(Devices, StackedGemm) {
  for (const DType dtype : {f16, f32}) {
    compare_stacked_gemms(dtype, 1, 8, 8);
    compare_stacked_gemms(dtype, 3, 200, 328);
    compare_stacked_gemms(dtype, 2, 384, 384);
  }
  compare_stacked_gemms(f16, 50, 264, 392);  // several tiles for each warpgroup
  compare_stacked_gemms(f32, 2, 7, 37);
}

void compare_descents(DType dtype, int64_t count, int64_t rows, int64_t cols, bool skipped) {
  compare_devices(fmt::format("{} {} of {}x{}, skipped {}", name_of(dtype), count, rows, cols, skipped),
                  [&](OpCase& t) {
                    MuonDescent op{{}, muon_state(t, skipped)};
                    for (int64_t i = 0; i < count; ++i) {
                      op.matrices.push_back({t.normal(dtype, rows, cols),
                                             t.normal(cols % 8 == 0 ? f16 : f32, rows, cols),
                                             t.cast_out(bf16, rows, cols, {i % 2 == 0, true}),
                                             {0.5F, 2, 0.1F},
                                             static_cast<uint64_t>(i)});
                    }
                    t.run(op);
                    for (const MuonDescent::Matrix& matrix : op.matrices) {
                      t.expect("weight", matrix.weight, rounding_of(dtype));
                      t.expect("compute", matrix.compute, rounding_of(bf16));
                    }
                  });
}

TEST(Devices, MuonDescent) {
  for (const DType dtype : {f32, f16, bf16}) {
    for (const bool skipped : {false, true}) compare_descents(dtype, 2, 135, 400, skipped);
    compare_descents(dtype, 1, 20, 38, false);
  }
  compare_descents(f32, 100, 16, 144, false);  // more than one launch takes
}

TEST(Devices, Blend) {
  for (const DType dtype : {f32, f16}) {
    for (const int64_t cols : {37, 272}) {
      compare_devices(fmt::format("{} {}", name_of(dtype), cols), [&](OpCase& t) {
        const Tensor average = t.output(f32, 130, cols);
        for (const float share : {1.0F, 0.25F}) t.run(Blend{t.normal(dtype, 130, cols), average, share});
        t.expect("average", average, rounding_of(f32));
      });
    }
  }
}

TEST(Races, Muon) {
  compare_momenta(bf16, 2, 136, 264, false);
  compare_stacked_gemms(f16, 2, 200, 328);
  compare_stacked_gemms(f16, 280, 16, 72);
  compare_stacked_gemms(f32, 2, 40, 72);
  compare_descents(f32, 2, 135, 144, false);
}

}  // namespace
}  // namespace quaver::test
