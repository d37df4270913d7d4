#include <fmt/format.h>

#include "engine/storage/tensor_files.h"
#include "tests/cli/ranks.h"

namespace quaver::test {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;

// A model that 2, 3 or 4 ranks can split, in FP8 too, with every kind of dropout. Its weights are large
// enough for each head and each mask to show in the loss.
Words splittable() {
  return {"model.layers=1",      "model.heads=12",     "model.head_dim=16",
          "model.ffn=192",       "model.init_std=0.1", "model.activation_dropout=0.1",
          "data.sequence=16",    "train.steps=4",      "train.batch=4",
          "train.micro_batch=1", "train.eval_every=2", "train.eval_samples=5",
          "optimizer.lr=1e-3"};
}

struct Layout {
  int ranks;
  int tensor;
  int zero = 1;

  Words settings() const {
    return {fmt::format("parallel.tensor={}", tensor), fmt::format("parallel.zero={}", zero)};
  }
};

class SplitRanks : public Ranks {
 protected:
  void train_as(const Layout& layout, const std::string& run, const Words& settings) const {
    train_on(layout.ranks, run, settings + layout.settings());
  }
  void export_to(const std::string& model, const std::string& out) const {
    result_of({quaver_path(), "export", model, "--out", out, "--json"});
  }
};

struct SplitMode {
  std::string name;
  Words settings;
  double tolerance;
  std::vector<Layout> layouts;
};

void PrintTo(const SplitMode& mode, std::ostream* out) { *out << mode.name; }

class SplitRankModes : public SplitRanks, public testing::WithParamInterface<SplitMode> {};

TEST_P(SplitRankModes, MatchOneRank) {
  const Words settings = splittable() + GetParam().settings;
  train("one", settings);
  for (const Layout& layout : GetParam().layouts) {
    const std::string run =
        fmt::format("ranks-{}-tensor-{}-zero-{}", layout.ranks, layout.tensor, layout.zero);
    SCOPED_TRACE(run);
    train_as(layout, run, settings);
    expect_close_runs(run, "one", GetParam().tolerance);
  }
}

INSTANTIATE_TEST_SUITE_P(
    , SplitRankModes,
    testing::Values(
        SplitMode{"gpt", in_fp32(), 1e-4, {{2, 2}, {3, 3}, {4, 4}, {4, 2, 0}}},
        SplitMode{"muon",
                  in_fp32() + Words{"model.family=qwen3", "model.kv_heads=6", "optimizer.kind=muon",
                                    "optimizer.average_steps=2"},
                  1e-4,
                  {{3, 3}, {4, 2, 3}}},
        SplitMode{"muon_fp8",
                  {"optimizer.kind=muon", "optimizer.level=O2", "fp8.calibrate_steps=2"},
                  0.02,
                  {{2, 2}}},
        SplitMode{"lora_merged", {"lora.rank=4", "optimizer.lr=1e-2"}, 0.02, {{2, 2}}},
        SplitMode{"bert", in_fp32() + Words{"model.family=bert", "model.layers=2"}, 1e-4, {{4, 2, 1}}},
        SplitMode{"t5",
                  in_fp32() + Words{"model.family=t5", "model.decoder_layers=2", "train.recompute=full"},
                  1e-4,
                  {{3, 3}, {4, 2, 3}}},
        SplitMode{"internlm",
                  in_fp32() + Words{"model.family=internlm", "model.kv_heads=6", "train.recompute=selective"},
                  1e-4,
                  {{4, 2, 2}}},
        SplitMode{"qwen2",
                  in_fp32() + Words{"model.family=qwen2", "model.kv_heads=3", "model.freeze=*.mlp.*"},
                  1e-4,
                  {{3, 3}}},
        SplitMode{"qwen3",
                  in_fp32() + Words{"model.family=qwen3", "model.kv_heads=6", "optimizer.lr=1e-2"},
                  1e-4,
                  {{4, 2, 1}}},
        SplitMode{"gemma3",
                  in_fp32() + Words{"model.family=gemma3", "model.kv_heads=6", "model.window=5"},
                  1e-4,
                  {{2, 2}}},
        SplitMode{"olmo2",
                  in_fp32() + Words{"model.family=olmo2", "model.kv_heads=6", "optimizer.lr=1e-2"},
                  1e-4,
                  {{3, 3}}},
        SplitMode{
            "gpt_neox", in_fp32() + Words{"model.family=gpt_neox", "model.window=5"}, 1e-4, {{4, 2, 3}}},
        SplitMode{
            "lora",
            in_fp32() + Words{"model.family=t5", "lora.rank=4", "lora.dropout=0.1", "optimizer.lr=1e-2"},
            1e-4,
            {{4, 2, 3}}},
        SplitMode{"one_byte",
                  {"model.family=llama", "optimizer.level=O2", "parallel.bucket=4096"},
                  0.02,
                  {{3, 3}, {4, 2, 0}, {4, 2, 1}, {4, 2, 2}}},
        SplitMode{"current", {"fp8.recipe=current", "optimizer.level=O1"}, 0.02, {{4, 2, 3}}},
        SplitMode{
            "blockwise", {"model.family=t5", "fp8.recipe=blockwise", "optimizer.level=O3"}, 0.02, {{4, 4}}},
        SplitMode{"fp16",
                  {"precision.dtype=fp16", "precision.loss_scale=1024", "fp8.enabled=false"},
                  0.02,
                  {{2, 2}}}),
    testing::PrintToStringParamName());

// With FP32 between the GEMMs, the first step differs from one rank's only by the order of sums, unless a
// piece of some tensor gets a scale of its own.
TEST_F(SplitRanks, EveryPieceHasTheScaleOfItsWholeTensor) {
  for (const std::string recipe : {"delayed", "current"}) {
    SCOPED_TRACE(recipe);
    const Words settings = splittable() + Words{"precision.dtype=fp32", "train.steps=1", "train.eval_every=0",
                                                "fp8.recipe=" + recipe};
    train("one-" + recipe, settings);
    train_as({3, 3}, recipe, settings);
    expect_close_runs(recipe, "one-" + recipe, 1e-4);
  }
  const TensorFiles expected(at("one-delayed/checkpoints/step-1/scales.safetensors"));
  const TensorFiles scales(at("delayed/checkpoints/step-1/scales.safetensors"));
  ASSERT_THAT(scales.names(),
              AllOf(Contains("layers.0.mlp.down.input.scale"), testing::Eq(expected.names())));
  for (const std::string& name : scales.names()) {
    const float wanted = expected.tensor(name).read_floats({}).front();
    EXPECT_NEAR(scales.tensor(name).read_floats({}).front(), wanted, 1e-4 * wanted) << name;
  }
}

TEST_F(SplitRanks, ACheckpointResumesOnAnyLayout) {
  const Words settings = splittable() + in_fp32() +
                         Words{"model.family=internlm", "model.fuse_qkv_params=true", "train.steps=5"};
  const auto until = [&](int step) { return settings + Words{fmt::format("train.stop_at={}", step)}; };
  train("whole", settings);
  train("parts", until(1));
  train_as({4, 2, 3}, "parts", until(2));
  EXPECT_THAT(entries("parts/checkpoints/step-2"),
              ElementsAre("config.yaml", "manifest.json", "model-0.safetensors", "model-1.safetensors",
                          "model-2.safetensors", "model-3.safetensors", "optimizer-0.safetensors",
                          "optimizer-1.safetensors", "optimizer-2.safetensors", "optimizer-3.safetensors",
                          "progress.json"));
  train_as({3, 3}, "parts", until(3));
  train_as({2, 1, 0}, "parts", until(4));
  train("parts", settings);
  expect_close_runs("parts", "whole", 1e-4);
}

// Its ranks held the whole token table.
TEST_F(SplitRanks, ResumeTheCommittedCheckpointOfTwoRanks) {
  const std::filesystem::path fixture = source_path("tests/training/fixtures/format_2");
  std::filesystem::create_directories(at("run/checkpoints"));
  std::filesystem::copy(fixture / "step-10", at("run/checkpoints/step-10"));
  result_of(mpirun(2) + Words{quaver_path(), "train", (fixture / "step-10/config.yaml").string(), "--json",
                              "--set", "run.dir=run", "--set", "data.cache=cache", "--set",
                              "parallel.tensor=2"});
  const std::vector<double> losses = figures("run", "loss");
  ASSERT_EQ(losses.size(), 3);
  EXPECT_NEAR(losses.back(), std::stod(read_file(fixture / "loss_at_step_13.txt")), 2e-5);
}

TEST_F(SplitRanks, AResumeOnTheSameLayoutIsExact) {
  const Words settings = splittable() + Words{"optimizer.level=O2", "train.steps=5", "parallel.tensor=2"};
  train_on(2, "run", settings + Words{"train.stop_at=2"});
  expect_exact_resume(settings);
}

TEST_F(SplitRanks, OneProcessEvaluatesExportsAndGeneratesFromTheirCheckpoint) {
  const Words settings =
      splittable() + in_fp32() +
      Words{"model.head_dim=8", "model.hidden=96", "train.eval_samples=0", "parallel.tensor=2"};
  const double loss = train_on(2, "run", settings)["val_loss"].get<double>();
  const auto loss_of = [&](const Words& launcher, const std::string& model) {
    return result_of(launcher + command("eval", settings) + Words{"--model", model})["val_loss"]
        .get<double>();
  };
  EXPECT_NEAR(loss_of({}, "run"), loss, 1e-5);
  export_to("run", "exported");
  EXPECT_NEAR(loss_of({}, "exported"), loss, 1e-5);
  // GPT-2's files hold the matrices transposed, and QKV in one.
  EXPECT_NEAR(loss_of(mpirun(4), "exported"), loss, 1e-5);

  const auto text_of = [&](const std::string& model) {
    return result_of({quaver_path(), "generate", model, "--json", "--prompt", "the", "--max-tokens", "8",
                      "--temperature", "0", "--set", "fp8.enabled=false", "--set", "precision.dtype=fp32",
                      "--set", "run.device=cpu"})["text"]
        .get<std::string>();
  };
  EXPECT_EQ(text_of("run"), text_of("exported"));
}

TEST_F(SplitRanks, EachLoadsItsPiecesOfAModelAndItsAdapters) {
  const Words settings = splittable() + in_fp32() + Words{"model.family=llama", "optimizer.lr=1e-2"};
  train_as({2, 2}, "base", settings + Words{"lora.rank=4"});
  export_to("base", "adapter");
  train("one", settings + Words{"model.from=adapter"});
  for (const std::string source : {"base", "adapter"}) {
    train_as({3, 3}, "from-" + source, settings + Words{"model.from=" + source});
    expect_close_runs("from-" + source, "one", 1e-4);
  }
}

TEST_F(SplitRanks, AWriteThatFailsOnOneKeepsTheOldCheckpoint) {
  const Words settings =
      splittable() + Words{"parallel.tensor=2", "train.keep=1", "train.checkpoint_every=1"};
  train_on(2, "run", settings + Words{"train.stop_at=1"});
  // The limit would also stop Open MPI's shared memory, which is a file.
  const Words limited = {"--mca", "btl", "self,tcp",
                         "sh",    "-c",  R"sh([ $OMPI_COMM_WORLD_RANK = 0 ] || ulimit -f 16; exec "$@")sh",
                         "sh"};
  expect_failure(
      execute(mpirun(2) + limited + training("run", settings)), 1,
      {"the checkpoint of step 2 is not saved", "rank 1 could not write its part", "model-1.safetensors"});
  EXPECT_THAT(entries("run/checkpoints"), ElementsAre("step-1"));
}

TEST_F(SplitRanks, LayoutsThatDoNotFitAreRefused) {
  const auto plan_on = [&](const char* ranks) {
    return execute(command("plan", splittable() + Words{"parallel.tensor=2"}) + Words{"--ranks", ranks});
  };
  expect_failure(plan_on("3"), 2,
                 {"parallel.tensor, 2, does not divide the number of ranks, 3: start 2, 4 or 8 ranks"});
  expect_failure(plan_on("6"), 2, {"does not divide among 3 groups of 2 ranks: use 2, 4 or 8 ranks"});
  expect_failure(execute(training("run", {"parallel.tensor=2"})), 2, {"start 2, 4 or 8 ranks with mpirun"});
  expect_failure(execute(training("run", {"parallel.tensor=4"})), 2,
                 {"4 does not divide the 2 heads; use 1 or 2"});
}

TEST_F(SplitRanks, EachHoldsAShareOfTheActivationsAndOfTheVocabulary) {
  const Words model = {"model.layers=32",    "model.hidden=256",     "model.heads=4",
                       "model.ffn=256",      "model.vocab=50257",    "model.tied=false",
                       "data.sequence=2048", "train.head_chunk=256", "data.train=null"};
  const Json one = result_of(command("plan", model))["parts"];
  const Json split = result_of(command("plan", model + Words{"parallel.tensor=4"}))["parts"];
  for (const char* part : {"weights", "gradients", "optimizer", "activations"})
    EXPECT_LT(split[part].get<double>() / one[part].get<double>(), 0.27) << part;
}

TEST_F(SplitRanks, PlanAndBenchCountTheWholeModelAndOneRanksPiece) {
  const Words model = {"model.layers=16", "model.hidden=256", "model.heads=4", "model.ffn=1024"};
  const Json one = result_of(command("plan", model));
  const Json split = result_of(command("plan", model + Words{"parallel.tensor=4"}));
  EXPECT_EQ(split["ranks"].get<int>(), 4);
  for (const char* key : {"parameters", "trainable_parameters", "checkpoint_bytes"})
    EXPECT_EQ(split[key].get<int64_t>(), one[key].get<int64_t>()) << key;
  for (const char* part : {"weights", "gradients", "optimizer"})
    EXPECT_NEAR(split["parts"][part].get<double>() / one["parts"][part].get<double>(), 0.25, 0.01) << part;
  // Each rank sends 3/4 of a matrix [batch * sequence, hidden]. A layer has four sums of it in BF16, and six
  // gathers in FP8. Each end of the stack has a sum and a gather in BF16, and each token's loss takes two
  // FP32 numbers from each rank.
  constexpr int kTokens = 4 * 32;
  EXPECT_EQ(split["wire_parts"]["activations"].get<int>(),
            ((16 * (4 * 2 + 6) + 4 * 2) * kTokens * 256 + 4 * kTokens * 8) * 3 / 4);

  const Words steps = {"--steps", "1"};
  const Words settings = splittable() + in_fp32();
  const double loss = result_of(command("bench", settings) + steps)["loss"].get<double>();
  EXPECT_NEAR(result_of(mpirun(4) + command("bench", settings + Words{"parallel.tensor=2"}) + steps)["loss"]
                  .get<double>(),
              loss, 1e-4 * loss);
}

}  // namespace
}  // namespace quaver::test
