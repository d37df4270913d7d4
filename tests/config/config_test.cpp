#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>

#include "engine/config/config_file.h"
#include "engine/families/family.h"
#include "engine/io/file.h"
#include "tests/support/support.h"

namespace quaver {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Overrides = std::vector<std::string>;

Config parse(const std::string& yaml, const Overrides& overrides = {}) {
  return parse_config(yaml, "/project/demo.yaml", overrides);
}

TEST(Config, AnEmptyFileIsASmallGpt) {
  const Config config = parse("");
  EXPECT_EQ(config.run.dir, fs::current_path() / "runs/demo");
  EXPECT_EQ(config.model.family, "gpt");
  EXPECT_EQ(config.model.vocab, 256);
  EXPECT_EQ(config.model.layer.head_dim, 64);
  EXPECT_EQ(config.model.layer.ffn, 3072);
  EXPECT_EQ(config.data.target_sequence, 0);
  EXPECT_EQ(config.data.predictions, 0);
  EXPECT_EQ(config.train.micro_batch, std::nullopt);
}

TEST(Config, ReadsEverySection) {
  const Config config = parse(R"(
run: {dir: runs/demo, seed: 18446744073709551615, device: cpu, deterministic: true, timeout_s: 5}
model: {family: gpt, from: null, layers: 3, hidden: 72, heads: 4, kv_heads: 2,
        ffn: 712, vocab: 50257, drop_path: 1.0}
data: {train: [a.txt, ../b.jsonl], validation: [], validation_fraction: 0.2, tokenizer: bytes, sequence: 17}
train: {steps: 50, batch: 6, micro_batch: 3, eval_every: 0, keep: 1, recompute: selective, stop_at: 10}
optimizer: {lr: 1.0e-3, warmup: 100, schedule: wsd, betas: [0.8, 0.99], weight_decay: 0, clip: 2, level: O0}
precision: {dtype: fp16}
fp8: {enabled: true, recipe: delayed, format: e4m3, margin: 1, interval: 2, amax_history_len: 16,
      amax_compute_algo: min, scaling_factor_compute_algo: pow2,
      override_linear_precision: [false, false, true], calibrate: false}
parallel: {tensor: 1, zero: 2}
lora: {rank: 0, alpha: 32}
)");
  EXPECT_EQ(config.run.dir, "/project/runs/demo");
  EXPECT_EQ(config.run.seed, UINT64_MAX);
  EXPECT_EQ(config.run.device, DeviceChoice::cpu);
  EXPECT_EQ(config.model.layer.head_dim, 18);
  EXPECT_EQ(config.model.layer.kv_heads, 2);
  EXPECT_EQ(config.model.layer.drop_path, 1);
  EXPECT_EQ(config.model.max_positions, 17);
  EXPECT_THAT(config.data.train, ElementsAre("/project/a.txt", "/b.jsonl"));
  EXPECT_EQ(config.train.micro_batch, 3);
  EXPECT_EQ(config.train.stop_at, 10);
  EXPECT_EQ(config.train.recompute, Recompute::selective);
  EXPECT_EQ(config.optimizer.schedule.decay, Decay::wsd);
  EXPECT_EQ(config.optimizer.schedule.steps, 50);
  EXPECT_EQ(config.optimizer.schedule.decay_steps, 10);
  EXPECT_DOUBLE_EQ(config.optimizer.schedule.min_lr, 1e-4);
  EXPECT_THAT(config.optimizer.betas, ElementsAre(0.8, 0.99));
  EXPECT_EQ(config.precision.dtype, DType::f16);
  EXPECT_EQ(config.fp8.amax_rule, AmaxRule::min);
  EXPECT_EQ(config.fp8.scale_rule, ScaleRule::pow2);
  EXPECT_THAT(config.fp8.keep_wide, ElementsAre(false, false, true));
  EXPECT_EQ(config.parallel.zero, 2);
  EXPECT_EQ(config.model.lora.alpha, 32);
}

TEST(Config, FamiliesBringTheirDefaults) {
  const Config bert = parse("model: {family: bert}\ndata: {sequence: 512}");
  EXPECT_EQ(bert.model.vocab, 260);
  EXPECT_EQ(bert.model.token_types, 2);
  EXPECT_EQ(bert.data.predictions, 77);

  const Config t5 = parse("model: {family: t5, layers: 4, dropout: 0.1}\ndata: {sequence: 512}");
  EXPECT_EQ(t5.model.vocab, 358);
  EXPECT_EQ(t5.model.decoder_layers, 4);
  EXPECT_EQ(t5.model.layer.ffn, 2048);
  EXPECT_EQ(t5.model.layer.activation_dropout, 0.1F);
  EXPECT_EQ(t5.data.target_sequence, 128);

  const Config old_t5 = parse("model: {version: v1.0, family: t5}");
  EXPECT_EQ(old_t5.model.layer.activation, Activation::relu);
  EXPECT_EQ(old_t5.model.layer.ffn, 3072);
  EXPECT_TRUE(old_t5.model.tied);

  const Recipe blockwise = parse("fp8: {recipe: blockwise}").fp8;
  EXPECT_EQ(blockwise.format, Fp8Format::e4m3);
  EXPECT_EQ(blockwise.scale_rule, ScaleRule::pow2);
  EXPECT_THAT(blockwise.fast_accumulation, ElementsAre(false, false, false));
}

TEST(Config, FinerKeysWinOverAShorthand) {
  const LayerSpec layer = parse("model: {qkv_bias: true, bias: false, kv_channels: 32}").model.layer;
  EXPECT_TRUE(layer.qkv_bias);
  EXPECT_FALSE(layer.out_bias || layer.mlp_bias || layer.norm_bias);
  EXPECT_EQ(layer.head_dim, 32);
  EXPECT_FALSE(parse("model: {family: llama, bias: true}").model.layer.norm_bias);
}

TEST(Config, TheResolvedConfigLoadsAsItself) {
  for (const Family& family : all_families()) {
    const Config config = parse(R"(
model: {hidden: 96, heads: 3, dropout: 0.1, norm_eps: 1e-7, freeze: "layers.*.[qk]"}
data: {train: ["null", "é 'x' #1.txt"], weights: [0.1, 2], sequence: 33}
train: {sample_prompt: "a: \"b\"\\\t\n"}
optimizer: {lr: 0.00012345678901234567})",
                                {"model.family=" + family.name});
    const Config again = parse_config(to_yaml(config), "/elsewhere/config.yaml");
    EXPECT_EQ(to_yaml(again), to_yaml(config));
    EXPECT_EQ(again.optimizer.schedule.lr, 0.00012345678901234567);
    EXPECT_EQ(again.model.layer.norm_eps, 1e-7F);
    EXPECT_EQ(again.train.sample_prompt, "a: \"b\"\\\t\n");
    EXPECT_THAT(again.data.train, ElementsAre("/project/null", "/project/é 'x' #1.txt"));
  }
}

TEST(Config, LaterLayersWinAndKeepTheirOwnFolder) {
  const test::TempFolder folder;
  fs::create_directories(folder.path() / "bases");
  folder.write("bases/base.yaml",
               "data: {train: a.txt}\nmodel: {layers: 2, heads: 4, kv_channels: 8, ffn: 10}");
  const fs::path file =
      folder.write("run.yaml", "model: {layers: 3, head_dim: 16, ffn: null}\nextends: bases/base.yaml");
  const Config config = load_config(file, {"model.heads=2", "data.validation=*.txt",
                                           "train.sample_prompt=ROMEO: #1", "optimizer.betas=[0.5, 0.6]"});
  EXPECT_EQ(config.model.layers, 3);
  EXPECT_EQ(config.model.layer.heads, 2);
  EXPECT_EQ(config.model.layer.head_dim, 16);
  EXPECT_EQ(config.model.layer.ffn, 3072);
  EXPECT_THAT(config.data.train, ElementsAre(folder.path() / "bases/a.txt"));
  EXPECT_THAT(config.data.validation, ElementsAre(fs::current_path() / "*.txt"));
  EXPECT_EQ(config.train.sample_prompt, "ROMEO: #1");
  EXPECT_THAT(config.optimizer.betas, ElementsAre(0.5, 0.6));
}

TEST(Config, BadBasesAreNamed) {
  const test::TempFolder folder;
  const fs::path first = folder.write("a.yaml", "\nextends: b.yaml");
  EXPECT_THAT(test::input_error_of([&] { load_config(first); }),
              HasSubstr("a.yaml:2: extends: there is no file"));
  folder.write("b.yaml", "extends: a.yaml");
  EXPECT_THAT(test::input_error_of([&] { load_config(first); }), HasSubstr("a.yaml extends itself"));
}

TEST(Config, ReadsAnArbitraryMask) {
  const test::TempFolder folder;
  const fs::path file =
      folder.write("run.yaml", "model: {mask: arbitrary, mask_file: m.txt}\ndata: {sequence: 2}");
  folder.write("m.txt", "# queries down\r\n0, 1\r\n\r\n00");
  EXPECT_THAT(load_config(file).model.hidden_keys, ElementsAre(0, 1, 0, 0));
  folder.write("m.txt", "01\n001\n");
  EXPECT_THAT(test::input_error_of([&] { load_config(file); }),
              HasSubstr("m.txt:2: 3 keys, but data.sequence is 2"));
}

TEST(Config, ResumeNamesWhatNoLongerFits) {
  const Config saved = parse("model: {layers: 2}");
  EXPECT_THAT(resume_conflicts(saved, parse("model: {layers: 2}",
                                            {"train.steps=9", "optimizer.lr=1", "run.device=cpu",
                                             "train.micro_batch=2", "train.recompute=full", "data.train=x"})),
              IsEmpty());
  EXPECT_THAT(
      resume_conflicts(saved, parse("run: {seed: 7}\ntrain: {batch: 8}")),
      ElementsAre("run.seed: was 1, now 7", "model.layers: was 2, now 12", "train.batch: was 64, now 8"));
}

TEST(Config, AResolvedConfigNeedsNoDataOrTokenizer) {
  const Config saved = parse("model: {vocab: 300}\ndata: {train: gone.txt, tokenizer: gone/tokenizer.json}");
  EXPECT_EQ(parse(to_yaml(saved)).data.tokenizer, "/project/gone/tokenizer.json");
  EXPECT_THAT(resume_conflicts(saved, parse(to_yaml(saved), {"data.tokenizer=/moved/tokenizer.json"})),
              IsEmpty());
}

TEST(Config, TheReferenceInTheDocsIsCurrent) {
  constexpr std::string_view kMarker = "<!-- Generated from the schema: everything below this line. -->\n\n";
  const fs::path page = test::source_path("docs/configuration.md");
  const std::string text = test::read_file(page);
  ASSERT_THAT(text, HasSubstr(std::string(kMarker)));
  const std::string current = text.substr(0, text.find(kMarker) + kMarker.size()) + config_reference();
  if (std::getenv("QUAVER_UPDATE_DOCS") != nullptr) write_file_atomically(page, current);
  EXPECT_EQ(test::read_file(page), current) << "run this test with QUAVER_UPDATE_DOCS=1 to rewrite the page";
}

}  // namespace
}  // namespace quaver
