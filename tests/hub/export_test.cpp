#include "engine/training/export.h"

#include <gmock/gmock.h>

#include "engine/config/config_file.h"
#include "engine/training/evaluation.h"
#include "engine/training/placement.h"
#include "engine/training/snapshot.h"
#include "engine/training/trainer.h"
#include "tests/support/support.h"

namespace quaver {
namespace {

namespace fs = std::filesystem;
using test::input_error_of;
using testing::HasSubstr;
using Settings = std::vector<std::string>;

class Export : public testing::TestWithParam<Settings> {
 protected:
  Export() {
    std::string text;
    for (int line = 0; line < 100; ++line) text += fmt::format("{} squared is {}, né? ", line, line * line);
    folder.write("text.txt", text);
    folder.write("base.yaml", R"(
run: {device: cpu}
data: {train: text.txt, sequence: 32, cache: cache}
train: {steps: 2, batch: 4}
optimizer: {lr: 0.01, warmup: 0}
precision: {dtype: fp32}
fp8: {enabled: false})");
  }

  fs::path at(const std::string& name) const { return folder.path() / name; }

  TrainingResult train_run(const std::string& name, Settings settings) const {
    settings.push_back("run.dir=" + at(name).string());
    return train(load_config(at("base.yaml"), settings));
  }

  ModelFolder train_tiny(Settings settings) const {
    settings.insert(settings.begin(), {"model.layers=2", "model.hidden=16", "model.heads=2", "model.ffn=24"});
    train_run("run", settings);
    return find_model(at("run"));
  }

  double validation_loss(const fs::path& path) const {
    const ModelFolder model = find_model(path);
    const Config config = load_config_for(model, at("base.yaml"));
    const std::unique_ptr<Dataset> data = open_dataset(config);
    const std::unique_ptr<Learner> learner = place_learner(config, data->layout(), Purpose::infer).learner;
    load_weights(*learner, model, config.model);
    return evaluate(*learner, *data).loss;
  }

  test::TempFolder folder;
  test::CapturedLog log;
};

TEST_P(Export, KeepsTheModelAndItsTokenizer) {
  const ModelFolder model = train_tiny(GetParam());
  const Settings files = export_model(model, at("shards"), {.shard_bytes = 8000});
  EXPECT_THAT(files, testing::Contains("model.safetensors.index.json"));
  EXPECT_NEAR(validation_loss(at("shards")), validation_loss(at("run")), 1e-6);

  const auto bytes = load_tokenizer(config_of(model));
  const auto exported = load_tokenizer(at("shards"));
  const std::string text = "a  é[MASK]\n<extra_id_3>";
  EXPECT_EQ(exported->encode_with_template(text), bytes->encode_with_template(text));
  EXPECT_EQ(exported->special().sentinels, bytes->special().sentinels);

  export_model(model, at("direct"));
  export_model(find_model(at("shards")), at("again"));
  EXPECT_TRUE(test::read_file(at("again") / kWeightsFile) == test::read_file(at("direct") / kWeightsFile));
}

INSTANTIATE_TEST_SUITE_P(
    Families, Export,
    testing::Values(Settings{},
                    Settings{"model.bias=false", "model.fuse_qkv_params=true", "model.tied=false"},
                    Settings{"model.family=bert"}, Settings{"model.family=bert", "model.tied=false"},
                    Settings{"model.family=t5"}, Settings{"model.family=t5", "model.version=v1.0"},
                    Settings{"model.family=llama", "model.kv_heads=1", "model.rope_scaling=llama3",
                             "model.rope_factor=8"},
                    Settings{"model.family=internlm"}, Settings{"model.family=qwen2", "model.tied=true"}));

TEST_F(Export, ServesEveryFamilyWithItsDefaults) {
  for (const Family& family : all_families()) {
    SCOPED_TRACE(family.name);
    export_model(train_tiny({"model.family=" + family.name, "train.steps=1"}), at(family.name));
    EXPECT_NEAR(validation_loss(at(family.name)), validation_loss(at("run")), 1e-5);
    fs::remove_all(at("run"));
  }
}

TEST_F(Export, IsWhereANewRunStarts) {
  export_model(train_tiny({}), at("hub"));
  const double trained = validation_loss(at("run"));
  for (const std::string source : {"run", "hub"}) {
    Settings settings{"model.from=" + at(source).string(), "optimizer.lr=0", "model.fuse_qkv_params=true"};
    EXPECT_NEAR(train_run(source + "-2", settings).val_loss.value(), trained, 1e-5);
    settings.push_back("train.steps=3");
    EXPECT_EQ(train_run(source + "-2", settings).step, 3);
    fs::remove_all(at(source));
    EXPECT_NEAR(validation_loss(at(source + "-2")), trained, 1e-5);
  }
}

TEST_F(Export, IsABaseForLora) {
  export_model(train_tiny({}), at("hub"));
  const double base = validation_loss(at("hub"));
  const Settings lora{"model.from=" + at("hub").string(), "lora.rank=2"};
  EXPECT_NEAR(train_run("still", {lora[0], lora[1], "optimizer.lr=0"}).val_loss.value(), base, 1e-5);
  const float tuned = train_run("tuned", lora).val_loss.value();
  EXPECT_LT(tuned, base - 1e-3);
  EXPECT_NEAR(validation_loss(at("tuned")), tuned, 1e-5);
}

TEST_F(Export, RoundsToTheTypeAskedForAndThenKeepsIt) {
  export_model(train_tiny({}), at("narrow"), {.dtype = DType::bf16});
  export_model(find_model(at("narrow")), at("again"));
  const SafetensorsFile file(at("again") / kWeightsFile);
  EXPECT_EQ(file.tensor("transformer.wte.weight").dtype, DType::bf16);
  EXPECT_FALSE(file.contains("lm_head.weight"));
  EXPECT_THAT(test::read_file(at("again") / kHubConfigFile), HasSubstr(R"("tie_word_embeddings": true)"));
  EXPECT_NEAR(validation_loss(at("again")), validation_loss(at("run")), 0.01);
}

TEST_F(Export, OfAGptNeoxRunsInFp16UnlessItIsStoredInBf16) {
  const ModelFolder model = train_tiny({"model.family=gpt_neox", "train.steps=1"});
  export_model(model, at("wide"));
  export_model(model, at("narrow"), {.dtype = DType::bf16});
  EXPECT_EQ(config_of(find_model(at("wide"))).precision.dtype, DType::f16);
  EXPECT_EQ(config_of(find_model(at("narrow"))).precision.dtype, DType::bf16);
}

TEST_F(Export, NamesWhatTransformersLacks) {
  const ModelFolder model = train_tiny({"model.positions=rotary", "model.kv_heads=1"});
  EXPECT_THAT(input_error_of([&] { export_model(model, at("out")); }),
              testing::AllOf(HasSubstr("model.kv_heads: was 1, now 2"),
                             HasSubstr("model.positions: was rotary, now learned")));
  EXPECT_FALSE(fs::exists(at("out")));
}

TEST_F(Export, OverwritesNothing) {
  const ModelFolder model = train_tiny({});
  EXPECT_THAT(input_error_of([&] { export_model(model, folder.path()); }),
              HasSubstr("is not an empty folder"));
}

}  // namespace
}  // namespace quaver
