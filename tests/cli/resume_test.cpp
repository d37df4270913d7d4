#include "tests/cli/workspace.h"

namespace quaver::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

struct Variant {
  std::string name;
  Words settings;
};

void PrintTo(const Variant& variant, std::ostream* out) { *out << variant.name; }

class Exactness : public Workspace, public testing::WithParamInterface<Variant> {};

TEST_P(Exactness, NeitherAResumeNorRecomputeChangesABit) {
  const Words& settings = GetParam().settings;
  train("whole", settings);

  EXPECT_FALSE(train("parts", settings + Words{"train.stop_at=1"})["finished"].get<bool>());
  train("parts", settings + Words{"train.stop_at=10"});
  train("parts", settings);
  expect_same_run("parts", "whole", 20);

  for (const std::string recompute : {"selective", "full"}) {
    SCOPED_TRACE(recompute);
    train(recompute, settings + Words{"train.recompute=" + recompute});
    expect_same_run(recompute, "whole", 20);
  }
  train("partly", settings + Words{"train.recompute=full", "train.recompute_layers=1"});
  expect_same_run("partly", "whole", 20);
}

INSTANTIATE_TEST_SUITE_P(
    , Exactness,
    testing::Values(
        Variant{"gpt", {"model.drop_path=0.1"}}, Variant{"bert", {"model.family=bert"}},
        Variant{"t5", {"model.family=t5", "model.layers=1"}},
        Variant{"llama_current", {"model.family=llama", "model.kv_heads=1", "fp8.recipe=current"}},
        Variant{"lora", {"model.family=llama", "lora.rank=4", "lora.dropout=0.1"}},
        Variant{"lora_merged", {"model.family=llama", "lora.rank=4"}},
        Variant{"fp16", {"precision.dtype=fp16", "precision.loss_scale=1e7", "fp8.enabled=false"}},
        Variant{"level_1", {"optimizer.level=O1"}}, Variant{"level_2", {"optimizer.level=O2"}},
        Variant{"level_3_fp16", {"optimizer.level=O3", "precision.dtype=fp16", "precision.loss_scale=1e7"}},
        Variant{"muon_from_zeros_averaged",
                {"optimizer.kind=muon", "model.zero_outputs=true", "optimizer.average_steps=12"}},
        Variant{"muon_level_3", {"optimizer.kind=muon", "optimizer.level=O3", "model.family=llama"}},
        Variant{"rare_scale_updates",
                {"fp8.interval=3", "precision.parameters=bf16", "optimizer.spike_factor=3"}}),
    testing::PrintToStringParamName());

using Resume = Workspace;

TEST_F(Resume, AFinishedRunStaysAsItIsAndCanBeExtended) {
  train("run", {"train.steps=5"});
  const std::string before = read_file(at("run/metrics.jsonl"));
  EXPECT_TRUE(train("run", {"train.steps=5"})["finished"].get<bool>());
  EXPECT_EQ(read_file(at("run/metrics.jsonl")), before);
  EXPECT_EQ(train("run", {"train.steps=7"})["step"].get<int>(), 7);
  EXPECT_THAT(read_file(at("run/metrics.jsonl")), testing::StartsWith(before));
}

TEST_F(Resume, ARunCanTakeUpAveraging) {
  const Words averaging = {"optimizer.average_steps=4"};
  train("whole", averaging);
  train("run", {"train.stop_at=10"});
  train("run", averaging);
  expect_same_run("run", "whole", 20);
}

TEST_F(Resume, ARunFolderCanMove) {
  train("whole");
  train("old", {"train.stop_at=7"});
  fs::rename(at("old"), at("new"));
  train("new");
  expect_same_run("new", "whole", 20);
}

TEST_F(Resume, AConfigThatDoesNotFitNamesTheKeysAndChangesNothing) {
  train("run", {"train.stop_at=5"});
  const std::string before = read_file(at("run/config.yaml")) + read_file(at("run/metrics.jsonl"));
  expect_failure(execute(training("run", {"model.layers=3", "run.seed=2"})), 2,
                 {"step-5", "model.layers: was 2, now 3", "run.seed: was 1, now 2"});
  EXPECT_EQ(read_file(at("run/config.yaml")) + read_file(at("run/metrics.jsonl")), before);
}

TEST_F(Resume, ATruncatedCheckpointIsNamedSkippedAndReplaced) {
  train("whole");
  train("run", {"train.stop_at=10"});
  fs::resize_file(at("run/checkpoints/step-10/optimizer.safetensors"), 5000);
  const Outcome outcome = execute(training("run", {"train.stop_at=10"}));
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("warning: skipping checkpoint step-10"),
                                 HasSubstr("optimizer.safetensors is damaged"),
                                 HasSubstr("Resuming from " + at("run/checkpoints/step-5").string())));
  EXPECT_THAT(execute(training("run")).err,
              HasSubstr("Resuming from " + at("run/checkpoints/step-10").string()));
  expect_same_run("run", "whole", 20);
}

TEST_F(Resume, ARunWithNoIntactCheckpointIsNotStartedOver) {
  train("run", {"train.stop_at=5"});
  fs::resize_file(at("run/checkpoints/step-5/manifest.json"), 0);
  expect_failure(execute(training("run")), 2, {"manifest.json", "no checkpoint in"});
  EXPECT_EQ(last_recorded_step("run"), 5);
  EXPECT_THAT(entries("run/checkpoints"), ElementsAre("step-5"));
}

}  // namespace
}  // namespace quaver::test
