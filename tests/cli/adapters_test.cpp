#include "tests/cli/workspace.h"

namespace quaver::test {
namespace {

namespace fs = std::filesystem;
using testing::Contains;
using testing::Not;

// A base run and its export, and a config that tunes that export.
class Adapters : public Workspace {
 protected:
  Adapters() {
    train("base-run", {"train.steps=2", "model.init_std=0.2"});
    export_to("base-run", "model");
    folder.write("tiny.yaml", R"(
run: {device: cpu}
model: {from: model}
data: {train: corpus.txt, sequence: 32}
train: {steps: 4, batch: 4, eval_every: 0}
optimizer: {lr: 1e-2, warmup: 0}
precision: {dtype: fp32}
fp8: {enabled: false}
)");
    train("tuned", {"lora.rank=4", "lora.targets=[v, q, k, down]"});
    export_to("tuned", "adapter");
  }

  void export_to(const std::string& model, const std::string& out, const Words& options = {}) const {
    result_of(Words{quaver_path(), "export", model, "--out", out, "--json"} + options);
  }
  static Words evaluation(const std::string& model) { return command("eval", {}) + Words{"--model", model}; }
  double loss_of(const std::string& model) const {
    return result_of(evaluation(model))["val_loss"].get<double>();
  }
};

TEST_F(Adapters, KeepTheirLossApartAndMerged) {
  const double loss = loss_of("tuned");
  EXPECT_LT(loss, loss_of("model") - 0.01);
  EXPECT_THAT(entries("adapter"), Not(Contains("base")));
  EXPECT_EQ(loss_of("adapter"), loss);
  for (const std::string source : {"tuned", "adapter"}) {
    export_to(source, source + "-merged", {"--merge-lora"});
    EXPECT_NEAR(loss_of(source + "-merged"), loss, 1e-5);
  }

  train("from-run", {"model.from=tuned"});
  train("from-adapter", {"model.from=adapter"});
  expect_same_run("from-run", "from-adapter", 4);
  EXPECT_LT(loss_of("from-run"), loss);
}

TEST_F(Adapters, TakeTheirBaseAlongIfItIsGone) {
  fs::remove_all(at("model"));
  expect_failure(execute(evaluation("adapter")), 2,
                 {"adapter_config.json: base_model_name_or_path", "no Hugging Face folder"});
  export_to("tuned", "whole");
  fs::rename(at("whole"), at("moved"));
  EXPECT_EQ(loss_of("moved"), loss_of("tuned"));
}

TEST_F(Adapters, ThatDoNotFitAreRefusedByName) {
  expect_failure(execute(training("run", {"model.from=adapter", "lora.rank=0"})), 2,
                 {"lora.rank", "--merge-lora"});
  expect_failure(execute(training("run", {"model.from=tuned", "lora.targets=q"})), 2,
                 {"lora.targets", "q, k, v, down"});

  const Json config = parse_json_object(read_file(at("adapter/adapter_config.json")), "config");
  const auto expect_refused = [&](const Json& change, const std::string& phrase) {
    Json changed = config;
    changed.update(change);
    folder.write("adapter/adapter_config.json", changed.dump());
    expect_failure(execute(evaluation("adapter")), 2, {phrase});
  };
  expect_refused({{"use_dora", true}}, "use_dora: true is not supported");
  expect_refused({{"peft_type", "IA3"}}, "peft_type");
  expect_refused({{"init_lora_weights", "pissa"}}, "init_lora_weights");
  expect_refused({{"modules_to_save", {"lm_head"}}}, "modules_to_save");
  expect_refused({{"rank_pattern", {{"c_fc", 2}}}}, "rank_pattern.c_fc");
  expect_refused({{"alpha_pattern", nullptr}}, "alpha_pattern");
  expect_refused({{"alpha_pattern", nullptr}, {"rank_pattern", nullptr}},
                 "c_attn.lora_A.weight is fp32 [12, 32]");
}

}  // namespace
}  // namespace quaver::test
