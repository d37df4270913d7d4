#include <gmock/gmock.h>

#include <map>

#include "engine/training/snapshot.h"
#include "tests/support/gpu.h"
#include "tests/tuning/tiny_model.h"

namespace quaver::test {
namespace {

// Every tensor of a checkpoint after two steps, with or without a warm-up before each.
std::map<std::string, std::vector<std::byte>> state_after_two_steps(const Settings& settings, bool warms_up) {
  const std::unique_ptr<Learner> learner = tiny_learner("llama", settings, Purpose::train);
  const Batch batch = random_batch(*learner);
  for (int step = 0; step < 2; ++step) {
    if (warms_up) learner->warm_up(batch);
    EXPECT_EQ(learner->train(batch).skipped, 0);
  }
  const Config config = tiny_config("llama", settings);
  const Snapshot snapshot = take_snapshot(*learner, config, *load_tokenizer(config),
                                          learner->device().host_buffer(snapshot_bytes(*learner)));
  std::map<std::string, std::vector<std::byte>> tensors;
  for (const auto& [file, list] : snapshot.tensor_files) {
    for (const NamedTensor& tensor : list) tensors[tensor.name] = {tensor.bytes.begin(), tensor.bytes.end()};
  }
  return tensors;
}

void expect_no_trace_of_warm_ups(const Settings& device) {
  const Settings fp8 =
      device + Settings{"model.layers=1", "model.dropout=0.1", "precision.dtype=bf16", "fp8.enabled=true"};
  for (const Settings& kind :
       {Settings{}, Settings{"fp8.calibrate=false", "fp8.interval=2"},
        Settings{"fp8.recipe=current", "optimizer.level=O2"}, Settings{"optimizer.level=O3"},
        Settings{"optimizer.kind=muon", "fp8.calibrate_steps=1", "model.zero_head=true"},
        Settings{"lora.rank=4"}, Settings{"lora.rank=4", "fp8.recipe=blockwise"},
        Settings{"fp8.enabled=false", "precision.dtype=fp16", "precision.loss_scale=64"}}) {
    const auto expected = state_after_two_steps(fp8 + kind, false);
    for (const auto& [name, bytes] : state_after_two_steps(fp8 + kind, true))
      EXPECT_TRUE(bytes == expected.at(name)) << name << " with " << testing::PrintToString(kind);
  }
}

TEST(WarmUp, ChangesNoBit) { expect_no_trace_of_warm_ups({}); }

TEST(GpuWarmUp, ChangesNoBit) {
  QUAVER_NEED_GPU();
  expect_no_trace_of_warm_ups({"run.device=cuda", "run.deterministic=true"});
}

}  // namespace
}  // namespace quaver::test
