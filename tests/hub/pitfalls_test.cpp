// Runs and exports that would end well with the wrong result.
#include <gmock/gmock.h>

#include <cstring>

#include "engine/config/config_file.h"
#include "engine/io/json.h"
#include "engine/training/export.h"
#include "engine/training/generation.h"
#include "engine/training/trainer.h"
#include "tests/support/support.h"

namespace quaver {
namespace {

// "base" is an exported, untrained Llama with spare rows, whose tokenizer has ChatML's two tokens.
class Pitfalls : public testing::Test {
 protected:
  using Keys = std::vector<std::string>;
  static constexpr int64_t kTurnEnd = 257;
  static constexpr int64_t kWidth = 16;

  Pitfalls() {
    folder.write("text.txt", std::string(2000, 'a'));
    std::string chats;
    for (int line = 0; line < 8; ++line)
      chats += R"({"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]})"
               "\n";
    folder.write("chats.jsonl", chats);
    folder.write("base.yaml", R"(
run: {device: cpu}
data: {train: text.txt, sequence: 32}
train: {steps: 1, batch: 1, eval_every: 0}
optimizer: {lr: 0, warmup: 0}
fp8: {enabled: false})");
    log_of_run("first",
               {"model.family=llama", "model.layers=1", "model.hidden=16", "model.heads=2", "model.vocab=300",
                "model.init_std=0.5", "model.add_tokens=['<|im_start|>', '<|im_end|>']"});
    export_model(find_model(at("first")), at("base"));
  }

  std::filesystem::path at(const std::string& name) const { return folder.path() / name; }
  std::string from(const std::string& name) const { return "model.from=" + at(name).string(); }
  std::string chats() const { return "data.train=" + at("chats.jsonl").string(); }

  std::string log_of_run(const std::string& name, Keys keys) const {
    const test::CapturedLog log;
    keys.push_back("run.dir=" + at(name).string());
    train(load_config(at("base.yaml"), keys));
    return log.text();
  }

  std::string greedy(const std::string& model, int64_t tokens, const Keys& keys = {}) const {
    const test::CapturedLog log;
    return generate(find_model(at(model)), keys, "ab", {.max_tokens = tokens, .temperature = 0},
                    [](std::string_view) {})
        .completion.value();
  }

  void change_config(const std::string& file, const Json& changes) const {
    Json config = std::filesystem::exists(at(file)) ? Json::parse(test::read_file(at(file))) : Json::object();
    config.update(changes);
    folder.write(file, config.dump());
  }

  void change_head(const std::function<void(std::span<float>)>& change) const {
    const std::string bytes = test::read_file(at("base") / kWeightsFile);
    const SafetensorsFile file(std::as_bytes(std::span(bytes)), "base");
    std::vector<float> head(300 * kWidth);
    std::vector<NamedTensor> tensors;
    for (const std::string& name : file.names()) {
      NamedTensor& tensor = tensors.emplace_back(file.tensor(name));
      if (name != "lm_head.weight") continue;
      std::memcpy(head.data(), tensor.bytes.data(), tensor.bytes.size());
      tensor.bytes = std::as_bytes(std::span(head));
    }
    change(head);
    write_safetensors(at("base") / kWeightsFile, tensors);
  }

  test::TempFolder folder;
};

TEST_F(Pitfalls, ARescaledAdapterIsNamedFromAFolderAndOnAResume) {
  const Keys lora = {from("base"), "lora.rank=2", "lora.alpha=32"};
  EXPECT_THAT(log_of_run("tuned", lora), testing::Not(testing::HasSubstr("lora.alpha")));
  export_model(find_model(at("tuned")), at("adapter"));
  EXPECT_THAT(log_of_run("same", {from("adapter")}), testing::Not(testing::HasSubstr("lora.alpha")));
  const auto names_both = testing::ContainsRegex("lora.alpha is 16, and .* was trained with 32");
  EXPECT_THAT(log_of_run("other", {from("adapter"), "lora.alpha=16"}), names_both);
  EXPECT_THAT(log_of_run("tuned", {lora[0], lora[1], "lora.alpha=16", "train.steps=2"}), names_both);
}

TEST_F(Pitfalls, AnUntrainedTurnTokenIsNamedIfTheHeadIsFrozen) {
  const auto warns = testing::HasSubstr("<|im_end|> ends the answers, but the model never learned");
  const Keys lora = {from("base"), chats(), "lora.rank=2"};
  EXPECT_THAT(log_of_run("sound", lora), testing::Not(warns));
  change_head([](std::span<float> head) {
    for (int64_t i = 0; i < kWidth; ++i) head[kTurnEnd * kWidth + i] = 1.02F * head[299 * kWidth + i];
  });
  EXPECT_THAT(log_of_run("alike", lora), warns);
  change_head([](std::span<float> head) { std::fill_n(&head[kTurnEnd * kWidth], kWidth, 0.0F); });
  EXPECT_THAT(log_of_run("zero", lora), warns);
  EXPECT_THAT(log_of_run("frozen", {lora[0], lora[1], "model.freeze=head.*"}), warns);
  EXPECT_THAT(log_of_run("trained", {lora[0], lora[1], lora[2], "lora.embeddings=true"}),
              testing::Not(warns));
  EXPECT_THAT(log_of_run("whole", {lora[0], lora[1]}), testing::Not(warns));
}

TEST_F(Pitfalls, DynamicScalingSparesShortPromptsAndIsNamedForShortExamples) {
  const std::string plain = greedy("base", 30);
  change_config("base/config.json", {{"rope_scaling", {{"type", "dynamic"}, {"factor", 40}}}});
  EXPECT_THAT(greedy("base", 120, {"data.sequence=128"}), testing::StartsWith(plain));
  const auto warns = testing::HasSubstr("model.rope_scaling dynamic");
  EXPECT_THAT(log_of_run("short", {from("base"), chats(), "data.sequence=128"}), warns);
  EXPECT_THAT(log_of_run("within", {from("base"), chats()}), testing::Not(warns));
  EXPECT_THAT(log_of_run("full", {from("base"), "data.sequence=128"}), testing::Not(warns));
}

TEST_F(Pitfalls, RowsWithNoTokenAreNeverDrawn) {
  const std::string before = greedy("base", 20);
  change_head([](std::span<float> head) {
    for (float& value : head.subspan((kTurnEnd + 1) * kWidth)) value *= 100;
  });
  EXPECT_EQ(greedy("base", 20), before);
  log_of_run("ids", {from("base"), "data.tokenizer=bytes"});
  EXPECT_THAT(greedy("ids", 1), testing::MatchesRegex("<\\|[0-9]+\\|>"));
}

TEST_F(Pitfalls, EveryStopIdOfTheSourceOutlastsIt) {
  change_head([](std::span<float> head) {  // only x or y can win
    std::fill(head.begin(), head.end(), 0.0F);
    head['x' * kWidth] = 1;
    head['y' * kWidth] = -1;
  });
  ASSERT_EQ(greedy("base", 5).size(), 5);
  change_config("base/config.json", {{"eos_token_id", {0, 'x', 'y'}}});
  EXPECT_EQ(greedy("base", 5), "");
  change_config("base/config.json", {{"eos_token_id", 0}});
  change_config("base/generation_config.json", {{"eos_token_id", {'x', 'y'}}});
  log_of_run("run", {from("base"), chats()});
  std::filesystem::remove_all(at("base"));
  EXPECT_EQ(greedy("run", 5), "");
  export_model(find_model(at("run")), at("export"));
  EXPECT_EQ(Json::parse(test::read_file(at("export/generation_config.json")))["eos_token_id"],
            Json({0, 'x', 'y', kTurnEnd}));
}

TEST_F(Pitfalls, AModelThatWasNotTrainedInFp8GeneratesWithoutIt) {
  const std::string wide = greedy("base", 100, {"fp8.enabled=false"});
  EXPECT_EQ(greedy("base", 100), wide);
  EXPECT_NE(greedy("base", 100, {"fp8.enabled=true"}), wide);
}

}  // namespace
}  // namespace quaver
