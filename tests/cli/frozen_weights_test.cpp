// The weights that a tuning run does not train are written once, and come back from its source model.
#include <fmt/format.h>

#include <fstream>

#include "engine/storage/safetensors.h"
#include "tests/cli/ranks.h"

namespace quaver::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

class FrozenWeights : public Ranks {
 protected:
  void SetUp() override { make_source(1); }

  void make_source(int seed) const {
    const std::string run = fmt::format("base-{}", seed);
    train(run, {"train.steps=1", "train.eval_every=0", fmt::format("run.seed={}", seed)});
    fs::remove_all(at("model"));
    result_of({quaver_path(), "export", run, "--out", "model", "--json"});
  }

  static Words until(int step, const Words& kind = {"lora.rank=4"}) {
    return kind + Words{"model.from=model", "train.checkpoint_every=1", "train.eval_every=0", "train.keep=3",
                        fmt::format("train.stop_at={}", step)};
  }

  fs::path frozen(int step, const std::string& name = "frozen.safetensors") const {
    return at(fmt::format("run/checkpoints/step-{}", step)) / name;
  }

  // In place, so that every link sees it.
  static void overwrite_middle(const fs::path& file) {
    std::fstream(file, std::ios::in | std::ios::out).seekp(static_cast<int>(fs::file_size(file) / 2))
        << "oops";
  }
};

TEST_F(FrozenWeights, AreWrittenOnceAndEachCheckpointStandsAlone) {
  train("run", until(2));
  fs::create_hard_link(frozen(1), at("first"));
  fs::remove_all(at("model"));
  result_of({quaver_path(), "train", "run/config.yaml", "--json", "--set", "train.stop_at=5", "--set",
             "data.tokenizer=run/checkpoints/step-2"});
  EXPECT_EQ(fs::hard_link_count(at("first")), 4);
  EXPECT_TRUE(fs::equivalent(at("first"), frozen(5)));
  for (const std::string& name : SafetensorsFile(frozen(5, "model.safetensors")).names())
    EXPECT_THAT(name, HasSubstr("lora"));
  const Json before = result_of(command("eval", {}) + Words{"--model", "run"});
  fs::rename(frozen(5).parent_path(), at("alone"));
  fs::remove_all(at("run"));
  EXPECT_EQ(result_of(command("eval", {}) + Words{"--model", "alone"})["val_loss"], before.at("val_loss"));
}

TEST_F(FrozenWeights, ComeBackFromTheSourceAfterAnyDamage) {
  const Words kind = {"model.freeze=layers.0.*", "precision.parameters=bf16"};
  train("run", until(2, kind));
  const std::string whole = read_file(frozen(2));
  overwrite_middle(frozen(2));
  EXPECT_THAT(execute(training("run", until(3, kind))).err,
              testing::AllOf(HasSubstr("frozen.safetensors is damaged"), HasSubstr("now restored"),
                             HasSubstr("Resuming from " + frozen(2).parent_path().string())));
  EXPECT_EQ(fs::hard_link_count(frozen(1)), 3);
  train("undisturbed", until(3, kind));
  expect_same_run("run", "undisturbed", 3);

  fs::resize_file(frozen(3), 5);
  result_of({quaver_path(), "export", "run", "--out", "tuned", "--json"});
  EXPECT_TRUE(read_file(frozen(1)) == whole);
  fs::remove(frozen(3));
  result_of(command("eval", {}) + Words{"--model", "run/checkpoints/step-3"});
  EXPECT_TRUE(read_file(frozen(3)) == whole);
}

TEST_F(FrozenWeights, AnotherSourceRestoresNothing) {
  train("run", until(1));
  overwrite_middle(frozen(1));
  const std::string damaged = read_file(frozen(1));
  const Words files = entries("run/checkpoints/step-1");
  make_source(2);
  expect_failure(execute(training("run", until(2))), 2,
                 {"frozen.safetensors is damaged", at("model"), "not those that the run began with"});
  EXPECT_TRUE(read_file(frozen(1)) == damaged);
  EXPECT_EQ(entries("run/checkpoints/step-1"), files);
}

TEST_F(FrozenWeights, DamageDuringARunDoesNotSpread) {
  Process process(training("run", until(1000000) + Words{kEndless, "train.keep=1000"}), folder.path());
  process.wait_until([&] { return last_recorded_step("run") > 2; });
  process.signal(SIGSTOP);
  fs::resize_file(frozen(1), 5);
  const int64_t step = last_recorded_step("run");
  process.signal(SIGCONT);
  process.wait_until([&] { return last_recorded_step("run") > step + 2; });
  process.signal(SIGTERM);
  EXPECT_EQ(process.wait().status, 0);
  fs::remove_all(at("model"));
  EXPECT_EQ(result_of(command("eval", {}) + Words{"--model", "run"})["step"], last_recorded_step("run"));
}

TEST_F(FrozenWeights, RanksShareAndRestoreTheirOwnPieces) {
  const Words split = {"lora.rank=4", "parallel.tensor=2", "model.fuse_qkv_params=true"};
  train_on(2, "run", until(2, split));
  const fs::path second = frozen(2, "frozen-1.safetensors");
  EXPECT_EQ(fs::hard_link_count(second), 2);
  const std::string whole = read_file(second);
  overwrite_middle(second);
  train("run", until(4, split + Words{"parallel.tensor=1"}));
  EXPECT_TRUE(read_file(second) == whole);
  EXPECT_EQ(fs::hard_link_count(frozen(4)), 2);
}

// Pairs that are not merged read the same codes of the base, wherever its master is.
TEST_F(FrozenWeights, InFp8AloneGiveTheCheckpointsOfAWideBase) {
  const Words wide = {"lora.rank=4", "lora.merge=false", "precision.parameters=bf16"};
  const Words narrow = wide + Words{"lora.merge=true", "lora.fp8_base=true"};
  train("wide", until(4, wide));
  train("run", until(2, narrow));
  train("run", until(3, wide));
  train("run", until(4, narrow));
  expect_same_run("run", "wide", 4);
  EXPECT_TRUE(read_file(frozen(4)) == read_file(at("wide/checkpoints/step-4/frozen.safetensors")));
  train("bf16", until(4, wide + Words{"fp8.enabled=false"}));
  EXPECT_THAT(figures("run", "loss"), testing::Pointwise(testing::DoubleNear(0.02), figures("bf16", "loss")));

  const auto merged_text = [&](const std::string& run) {
    result_of({quaver_path(), "export", run, "--out", run + "-merged", "--merge-lora", "--json"});
    return result_of({quaver_path(), "generate", run, "--merge-lora", "--json", "--prompt", "the",
                      "--max-tokens", "8"})["text"]
        .get<std::string>();
  };
  EXPECT_EQ(merged_text("run"), merged_text("wide"));
  EXPECT_TRUE(read_file(at("run-merged/model.safetensors")) ==
              read_file(at("wide-merged/model.safetensors")));
}

TEST_F(FrozenWeights, InFp8AloneAreDrawnSplitAndShardedLikeOthers) {
  const Words settings = {"lora.rank=4",        "lora.merge=false",  "model.tied=false", "train.steps=2",
                          "train.eval_every=0", "parallel.tensor=2", "parallel.zero=3"};
  train_on(4, "wide", settings);
  train_on(4, "run", settings + Words{"lora.fp8_base=true"});
  expect_same_run("run", "wide", 2);
}

TEST_F(FrozenWeights, InFp8AloneFitLlama3OnASmallCard) {
  const auto plan_with = [&](const char* setting) {
    return execute({quaver_path(), "plan", source_path("configs/full/llama3-8b.yaml").string(), "--gpu",
                    "rtx4090", "--json", "--set", "lora.rank=16", "--set", "data.sequence=2048", "--set",
                    "train.micro_batch=1", "--set", "precision.parameters=bf16", "--set", setting});
  };
  EXPECT_TRUE(Json::parse(plan_with("lora.fp8_base=true").out)["fits"].get<bool>());
  EXPECT_THAT(plan_with("lora.fp8_base=false").err, HasSubstr("in FP8 alone with lora.fp8_base"));
}

TEST_F(FrozenWeights, InFp8AloneNeedLoraAndFp8Gemms) {
  for (const std::string setting :
       {"lora.rank=0", "fp8.enabled=false", "fp8.override_linear_precision=[false, true, false]"}) {
    expect_failure(execute(training("run", {"lora.rank=4", "lora.fp8_base=true", setting})), 2,
                   {"lora.fp8_base", setting.substr(0, setting.find('='))});
  }
}

TEST_F(FrozenWeights, WithNoSourceToRestoreThemNothingIsShared) {
  train("run", {"model.freeze=layers.0.*", "train.steps=1"});
  EXPECT_FALSE(fs::exists(frozen(1)));
  EXPECT_THAT(read_file(frozen(1, "manifest.json")), HasSubstr("\"version\": 1"));
}

}  // namespace
}  // namespace quaver::test
