// The GPU against the CPU: the norm and rotation of query and key heads.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include "tests/kernels/attention_scenes.h"

namespace quaver::test {
namespace {

using enum DType;

// Three query heads and two key heads, in front of the values.
void compare_head_norm(DType dtype, int64_t rows, int64_t width) {
  const bool fast = dtype == bf16 && (width == 64 || width == 128);
  const Kernel kernel = fast ? Kernel::packed_norm : Kernel::loose_norm;
  compare_devices(fmt::format("{} {} rows, width {}", name_of(dtype), rows, width), [&](OpCase& t) {
    const HeadNorm norm{t.normal(dtype, rows, 7 * width, 3).col_range(0, 5 * width),
                        t.normal(dtype, 1, width),
                        t.normal(dtype, 1, width),
                        3,
                        1e-2F,
                        rows == 300 ? 1.0F : 0.0F,
                        t.normal(f32, 1, width),
                        t.normal(f32, 1, width)};
    Rotate rotate{t.output(dtype, rows, 5 * width), unit_angles(t, 50, width),
                  rows == 300 ? Tensor{} : t.random_ints(rows, 0, 50), 50};
    t.run(NormRotate{norm, rotate}, kernel);
    t.expect("y", rotate.x, rounding_of(dtype));

    const Tensor gradients = t.normal(dtype, rows, 7 * width);
    rotate.x = gradients.col_range(0, 5 * width);
    rotate.inverse = true;
    t.run(NormRotateGrad{norm, rotate}, kernel);
    t.expect("dx", gradients, rounding_of(dtype));
    t.expect("dq_gamma", norm.dq_gamma, rounding_of(f32));
    t.expect("dk_gamma", norm.dk_gamma, rounding_of(f32));
  });
}

TEST(Devices, HeadNorm) {
  for (const DType dtype : {bf16, f16, f32}) {
    for (const int64_t rows : {1, 131, 300}) {
      for (const int64_t width : {6, 64, 96, 128, 256}) compare_head_norm(dtype, rows, width);
    }
  }
}

TEST(Races, HeadNorm) {
  for (const int64_t width : {64, 96, 128}) compare_head_norm(bf16, 131, width);
}

}  // namespace
}  // namespace quaver::test
