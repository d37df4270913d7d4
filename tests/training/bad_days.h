#pragma once

#include <cmath>

#include "tests/training/trial.h"

// What the tests of extreme values share between the CPU and the GPU.
namespace quaver::test {

// Gives a Llama GEMM inputs near 3000, and its branches gradients near 1e-7, as imported weights can.
inline void make_foreign(const Trial& trial) {
  trial.multiply("layers.*.norm.weight", 1e3F);
  for (const char* reader : {"*.attention.[qkv].weight", "*.gate.weight", "*.up.weight"})
    trial.multiply(reader, 1e-3F);
  for (const char* writer : {"embedding.*", "*.out.weight", "*.down.weight"}) trial.multiply(writer, 3e5F);
}

// None of the first three steps is skipped, and each leaves all scales finite and positive.
inline void expect_steps_with_usable_scales(const Trial& trial) {
  for (int32_t step = 1; step <= 3; ++step) {
    trial.train(1);
    EXPECT_EQ(trial.learner().state().updates, step);
    for (const ScaleSlot& slot : trial.device().fetch<ScaleSlot>(trial.scales().slots())) {
      EXPECT_TRUE(std::isfinite(slot.scale) && slot.scale > 0) << slot.scale;
      EXPECT_TRUE(std::isfinite(slot.scale_inv) && slot.scale_inv > 0) << slot.scale_inv;
    }
  }
}

}  // namespace quaver::test
