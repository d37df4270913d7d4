#include "engine/training/slow_paths.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>

#include "engine/config/config_file.h"
#include "engine/data/dataset.h"
#include "kernels/choice/choice.h"
#include "kernels/devices/devices.h"
#include "tests/support/support.h"
#include "tests/training/guest_device.h"
#include "tests/training/trial.h"

namespace quaver::test {
namespace {

Config bench_config(const std::string& name, const Settings& settings = {}) {
  // Layers are all alike, so two show what any number would.
  return load_config(source_path("configs/bench") / (name + ".yaml"), Settings{"model.layers=2"} + settings);
}

int64_t micro_batch_of(const Config& config) { return config.train.micro_batch.value_or(config.train.batch); }

Settings slow_causes(const std::string& name, const Settings& settings = {}) {
  const Config config = bench_config(name, settings);
  std::set<std::string> causes;
  for (const SlowPath& path :
       find_slow_paths(config, random_dataset(config)->layout(), micro_batch_of(config)))
    causes.insert(path.kernel + ": " + path.because);
  return {causes.begin(), causes.end()};
}

// Of the ops that have more than one.
std::string kernels_of(const std::string& name) {
  const Config config = bench_config(name);
  const BatchLayout layout = random_dataset(config)->layout();
  const std::unique_ptr<Device> dry = make_dry_device();
  std::set<std::string_view> kernels;
  auto guest = std::make_unique<GuestDevice>(*dry, true, [&](const Op& op) {
    if (const Kernel kernel = choose_any(op, {}).kernel; kernel != Kernel::only)
      kernels.insert(name_of(kernel));
  });
  guest->reserve(int64_t{1} << 40);
  Learner learner(config, layout, Purpose::train, micro_batch_of(config), std::move(guest));
  learner.skip_calibration();
  learner.train(blank_batch(layout, micro_batch_of(config)));
  return fmt::to_string(fmt::join(kernels, " "));
}

TEST(SlowPaths, TheBenchmarksKeepTheirKernels) {
  const std::string usual = "packed_norm sm90_attention sm90_fused_gemm";
  const std::map<std::string, std::pair<std::string, Settings>> expected = {
      {"gpt2-124m", {usual, {}}},
      {"gpt2-1.5b", {usual, {}}},
      {"llama-1b", {usual, {}}},
      {"internlm-7b", {usual, {}}},
      {"t5-base", {usual, {}}},
      {"bert-large", {usual, {}}},
      {"qwen3-0.6b", {usual, {}}},
      {"gemma3-1b",
       {"cudnn_attention loose_norm packed_norm sm90_fused_gemm",
        {"cudnn_attention: heads are 256 wide, and not 64 or 128",
         "loose_norm: heads are 256 wide, and not 64 or 128"}}},
      {"modernbert-base",
       {"gemm_then_rest packed_norm sm90_attention sm90_bounded_attention sm90_fused_gemm",
        {"gemm_then_rest: the MLP's width, 1152, is no multiple of 256"}}},
      {"race", {usual + " sm90_stacked_gemm", {}}}};
  for (const auto& entry : std::filesystem::directory_iterator(source_path("configs/bench"))) {
    const std::string name = entry.path().stem();
    ASSERT_TRUE(expected.contains(name)) << name << " needs a row in this test";
    EXPECT_EQ(kernels_of(name), expected.at(name).first) << name;
    EXPECT_EQ(slow_causes(name), expected.at(name).second) << name;
  }
}

TEST(SlowPaths, NameTheSettingThatCausesThem) {
  for (const auto& [setting, cause] :
       {std::pair{"model.activation=relu", "no fused kernel has this activation"},
        {"run.deterministic=true", "run.deterministic is set"},
        {"model.ffn=8208", "is no multiple of 256"}}) {
    EXPECT_THAT(slow_causes("llama-1b", {setting}), testing::Contains(testing::HasSubstr(cause))) << setting;
  }
}

TEST(SlowPaths, BlockScalesHaveNoneUnlessTheActivationDrops) {
  for (const std::string name : {"llama-1b", "gpt2-124m", "bert-large"})
    EXPECT_THAT(slow_causes(name, {"fp8.recipe=blockwise"}), testing::IsEmpty()) << name;
  EXPECT_THAT(slow_causes("t5-base", {"fp8.recipe=blockwise", "model.dropout=0.1"}),
              testing::ElementsAre(testing::HasSubstr("the activation has dropout")));
}

TEST(SlowPaths, LeaveOutTheFirstStepsAndGemmsThatAreWideOnRequest) {
  for (const std::string setting :
       {"fp8.calibrate_steps=12", "fp8.head=false", "model.freeze=[layers.0.*]", "train.recompute=full"}) {
    EXPECT_THAT(slow_causes("llama-1b", {setting}), testing::IsEmpty()) << setting;
  }
}

TEST(SlowPaths, AreDescribedByCause) {
  EXPECT_THAT(
      describe_slow_paths({{"a", "slow", "it is odd"},
                           {"b", "other", "it is wide"},
                           {"c", "slow", "it is odd"},
                           {"d", "slow", "it is odd"},
                           {"e", "slow", "it is odd"}}),
      testing::ElementsAre("it is odd, so slow runs a, c, d and 1 more", "it is wide, so other runs b"));
}

}  // namespace
}  // namespace quaver::test
