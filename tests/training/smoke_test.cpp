// That the sanity matrix can fail. tests/cli runs all of it.
#include "engine/smoke/smoke.h"

#include <gtest/gtest.h>

#include "kernels/devices/devices.h"

namespace quaver::test {
namespace {

TEST(Smoke, FailsWhenAScaleIsBroken) {
  const std::unique_ptr<Device> cpu = make_cpu_device();
  cpu->reserve(smoke::arena_bytes(smoke::kSmall));
  const auto off_by = [](float factor) {
    smoke::NamedRecipe recipe = smoke::all_recipes().front();
    recipe.hooks.scale = [factor](float amax, float /*scale*/, float largest) {
      return factor * largest / amax;
    };
    return recipe;
  };
  int blocks = 0;
  for (const smoke::Subject& subject : smoke::all_subjects(smoke::kSmall)) {
    // Drop path 1.0 passes nothing through a GEMM.
    if (subject.dtype != DType::bf16 || subject.samples != 1 || subject.frozen ||
        subject.block == smoke::Block::drop_path_layer)
      continue;
    ++blocks;
    const std::vector<smoke::Verdict> verdicts =
        smoke::judge(*cpu, subject, {off_by(1), off_by(4), off_by(0x1p-16F)});
    EXPECT_TRUE(verdicts[0].passed()) << verdicts[0].name;
    EXPECT_FALSE(verdicts[1].passed()) << "clipped: " << verdicts[1].name;
    EXPECT_FALSE(verdicts[2].passed()) << "flushed: " << verdicts[2].name;
  }
  EXPECT_EQ(blocks, 10);
}

}  // namespace
}  // namespace quaver::test
