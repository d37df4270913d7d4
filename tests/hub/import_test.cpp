#include <fmt/format.h>
#include <gmock/gmock.h>

#include <cstdlib>
#include <numeric>

#include "engine/config/config_file.h"
#include "engine/hub/hub_config.h"
#include "engine/hub/stored_weights.h"
#include "tests/support/support.h"

namespace quaver {
namespace {

namespace fs = std::filesystem;
using test::input_error_of;
using testing::ElementsAre;
using testing::HasSubstr;
using Shape = std::vector<int64_t>;

ModelSpec model_of(const std::string& members) {
  return model_of_hub_config(JsonValue::parse('{' + members + '}', "config.json"));
}

// A one-layer GPT-2 of width 2, named as the published one is. Each tensor counts up from 0.
class TinyGpt2 : public testing::Test {
 protected:
  TinyGpt2() {
    std::iota(counting.begin(), counting.end(), 0.0F);
    folder.write("config.json",
                 R"({"model_type": "gpt2", "n_layer": 1, "n_embd": 2, "n_head": 1, "n_inner": 3,
        "n_positions": 4, "vocab_size": 5})");
    put("wte.weight", {5, 2});
    put("wpe.weight", {4, 2});
    put("h.0.attn.bias", {1, 1, 4, 4});
    const std::map<std::string, Shape> modules{
        {"h.0.ln_1", {2}}, {"h.0.attn.c_attn", {2, 6}}, {"h.0.attn.c_proj", {2, 2}},
        {"h.0.ln_2", {2}}, {"h.0.mlp.c_fc", {2, 3}},    {"h.0.mlp.c_proj", {3, 2}},
        {"ln_f", {2}}};
    for (const auto& [name, shape] : modules) {
      put(name + ".weight", shape);
      put(name + ".bias", {shape.back()});
    }
  }

  void put(const std::string& name, const Shape& shape, size_t first = 0) {
    const int64_t count = std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies{});
    tensors[name] = {name, DType::f32, shape, std::as_bytes(std::span(counting).subspan(first, count))};
  }

  // Those of the tensors whose names start with `prefix`.
  void save(const std::string& file, const std::string& prefix = "") const {
    std::vector<NamedTensor> list;
    for (const auto& [name, tensor] : tensors) {
      if (name.starts_with(prefix)) list.push_back(tensor);
    }
    write_safetensors(folder.path() / file, list);
  }

  StoredWeights open() const {
    return {find_model(folder.path()), model_of_hub_config(read_hub_config(folder.path()))};
  }

  std::string error_after_saving() const {
    save("model.safetensors");
    return input_error_of([&] { open(); });
  }

  Config config_with(const std::vector<std::string>& overrides) const {
    return parse_config("model: {from: .}", folder.path() / "run.yaml", overrides);
  }

  test::TempFolder folder;
  std::vector<float> counting = std::vector<float>(32);
  std::map<std::string, NamedTensor> tensors;
};

TEST_F(TinyGpt2, TransposesAndSplitsConv1dWeights) {
  save("model.safetensors");
  const StoredWeights weights = open();
  EXPECT_THAT(weights.read({"layers.0.attention.k.weight", 2}), ElementsAre(2, 8, 3, 9));
  EXPECT_THAT(weights.read({"layers.0.attention.v.bias", 2}), ElementsAre(4, 5));
  EXPECT_THAT(weights.read({"layers.0.attention.out.weight", 2}), ElementsAre(0, 2, 1, 3));
  EXPECT_THAT(weights.read({"embedding.positions.weight", 4}), ElementsAre(0, 1, 2, 3, 4, 5, 6, 7));
}

TEST_F(TinyGpt2, TakesATiedTensorUnderEitherNameOrBoth) {
  put("lm_head.weight", {5, 2});
  save("model.safetensors");
  EXPECT_EQ(open().read({"embedding.tokens.weight", 5}).back(), 9);
  put("lm_head.weight", {5, 2}, 1);
  EXPECT_THAT(error_after_saving(), HasSubstr("lm_head.weight differs from wte.weight"));
  tensors.erase("wte.weight");
  save("model.safetensors");
  EXPECT_EQ(open().read({"embedding.tokens.weight", 5}).back(), 10);
}

TEST_F(TinyGpt2, NamesATensorThatDoesNotFit) {
  put("h.1.ln_1.bias", {2});
  EXPECT_THAT(error_after_saving(),
              HasSubstr("model.safetensors: the model has no place for the tensor h.1.ln_1.bias"));
  put("h.0.mlp.c_fc.weight", {3, 2});
  EXPECT_THAT(error_after_saving(),
              HasSubstr("h.0.mlp.c_fc.weight is fp32 [3, 2], and the model needs [2, 3]"));
  tensors.erase("h.0.ln_1.bias");
  EXPECT_THAT(error_after_saving(), HasSubstr("the tensor transformer.h.0.ln_1.bias is missing"));
  put("transformer.wpe.weight", {4, 2});
  EXPECT_THAT(error_after_saving(), HasSubstr("wpe.weight repeats transformer.wpe.weight"));
}

TEST_F(TinyGpt2, RefusesValuesThatAreNotFinite) {
  counting[9] = std::numeric_limits<float>::infinity();
  save("model.safetensors");
  EXPECT_THAT(input_error_of([&] {
                open().read({"embedding.tokens.weight", 5});
              }),
              HasSubstr("wte.weight has values that are not finite"));
}

TEST_F(TinyGpt2, ReadsShardsFromItsOwnFolderOnly) {
  folder.write("pytorch_model.bin", "");
  EXPECT_THAT(input_error_of([&] { open(); }), HasSubstr("save_pretrained"));
  for (const std::string prefix : {"h", "l", "w"}) save(prefix + ".safetensors", prefix);
  const auto write_index = [&](const std::string& last) {
    folder.write(
        "model.safetensors.index.json",
        R"({"weight_map": {"h.0.ln_1.bias": "h.safetensors", "ln_f.bias": "l.safetensors", "wte.weight": ")" +
            last + "\"}}");
  };
  write_index("w.safetensors");
  EXPECT_THAT(open().read({"norm.bias", 2}), ElementsAre(0, 1));
  write_index("../w.safetensors");
  EXPECT_THAT(input_error_of([&] { open(); }),
              HasSubstr("is not the name of a safetensors file in this folder"));
}

TEST_F(TinyGpt2, GivesAConfigItsShapeAndDefaults) {
  const Config config = config_with({"model.hidden=2", "model.dropout=0.25"});
  EXPECT_EQ(config.model.layer.ffn, 3);
  EXPECT_EQ(config.model.vocab, 5);
  EXPECT_EQ(config.model.layer.dropout, 0.25F);
  EXPECT_EQ(config.data.sequence, 4);
  EXPECT_EQ(config.data.tokenizer, folder.path());
  EXPECT_FALSE(config.fp8.head);
  EXPECT_TRUE(config_with({"fp8.head=true"}).fp8.head);

  const std::string resolved = to_yaml(config);
  fs::remove(folder.path() / "config.json");
  EXPECT_EQ(to_yaml(parse_config(resolved, "config.yaml")), resolved);
}

TEST_F(TinyGpt2, RefusesAConfigThatContradictsIt) {
  const auto error_with = [&](const std::string& setting) {
    return input_error_of([&] { config_with({setting}); });
  };
  EXPECT_THAT(error_with("model.layers=2"), HasSubstr("--set: model.layers: 2 does not fit model.from"));
  EXPECT_THAT(error_with("model.family=llama"), HasSubstr("config.json has gpt"));
  EXPECT_THAT(error_with("model.bias=false"), HasSubstr("model.from settles this"));
  EXPECT_THAT(error_with("data.sequence=5"), HasSubstr("4 learned positions are too few"));
}

TEST_F(TinyGpt2, IsFoundInTheHubCacheByName) {
  const test::TempFolder cache;
  const fs::path entry = cache.path() / "models--someone--tiny";
  fs::create_directories(entry / "refs");
  fs::create_directories(entry / "snapshots");
  fs::copy(folder.path(), entry / "snapshots" / "abc123");
  cache.write(entry / "refs" / "main", "abc123");
  setenv("HF_HUB_CACHE", cache.path().c_str(), 1);
  EXPECT_EQ(config_with({"model.from=someone/tiny"}).model_from, entry / "snapshots" / "abc123");
  EXPECT_EQ(config_with({"data.tokenizer=someone/tiny"}).data.tokenizer, entry / "snapshots" / "abc123");
  EXPECT_THAT(input_error_of([&] { config_with({"model.from=someone/other"}); }),
              HasSubstr("hf download someone/other"));
  cache.write(entry / "refs" / "main", "../..");
  EXPECT_THAT(input_error_of([] { find_model("someone/tiny"); }), HasSubstr("expected a commit hash"));
  unsetenv("HF_HUB_CACHE");
}

TEST(HubConfig, ReadsEachSpellingOfRope) {
  for (
      const std::string members :
      {R"("model_type": "llama", "rope_theta": 500, "rope_scaling": {"type": "dynamic", "factor": 2})",
       R"("model_type": "qwen2", "rope_parameters": {"rope_theta": 500, "rope_type": "dynamic", "factor": 2})",
       R"("model_type": "internlm", "rotary": {"base": 500, "type": "dynamic", "scaling_factor": 2})"}) {
    const RopeSpec rope = model_of(members).rope;
    EXPECT_EQ(rope.theta, 500);
    EXPECT_EQ(rope.scaling, RopeScaling::dynamic);
    EXPECT_EQ(rope.factor, 2);
  }
}

TEST(HubConfig, NamesAnOptionThatItLacks) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"("internlm2")", R"(model_type: "internlm2" is not supported)"},
      {R"("gpt2", "scale_attn_by_inverse_layer_idx": true)", "scale_attn_by_inverse_layer_idx: true is not"},
      {R"("gpt2", "activation_function": "mish")", R"(activation_function: "mish" is not)"},
      {R"("gpt2", "n_head": 7)", "n_head: 7 heads do not divide a width of 768"},
      {R"("bert", "position_embedding_type": "relative_key")",
       R"(position_embedding_type: "relative_key" is not)"},
      {R"("t5", "decoder_start_token_id": 5)", "decoder_start_token_id: 5 is not"},
      {R"("llama", "rope_scaling": {"rope_type": "ntk"})", R"(rope_scaling.rope_type: "ntk" is not)"},
      {R"("llama", "rope_scaling": {"type": "yarn", "factor": 2, "truncate": false})",
       "rope_scaling.truncate: false is not"},
      {R"("llama", "rope_scaling": {"type": "yarn", "factor": 2, "bend": 3})", "rope_scaling.bend: 3 is not"},
      {R"("llama", "partial_rotary_factor": 0.5)", "partial_rotary_factor: 0.5 is not"},
      {R"("phi3", "rope_scaling": {"type": "linear", "factor": 2})", R"(rope_scaling.type: "linear" is not)"},
      {R"("qwen2", "num_hidden_layers": 1, "layer_types": ["chunked_attention"])",
       R"(layer_types[0]: "chunked_attention" is not)"},
      {R"("qwen2", "num_hidden_layers": 2, "layer_types": ["full_attention"])",
       "layer_types: 1 types for 2 layers"},
      {R"("roberta", "hidden_act": "relu")", R"(hidden_act: "relu" is not)"},
      {R"("modernbert", "classifier_bias": true)", "classifier_bias: a value other than"},
      {R"("bert", "architectures": ["BertForQuestionAnswering"])",
       R"(architectures[0]: "BertForQuestionAnswering" is not)"},
      {R"("llama", "architectures": ["LlamaBidirectionalModel"])",
       R"(architectures[0]: "LlamaBidirectionalModel" is not)"},
      {R"("llama", "architectures": ["LlamaForTokenClassification"])", R"(architectures[0]: "LlamaForToken)"},
      {R"("llama", "is_causal": false)", "is_causal: false is not"},
      {R"("bert", "architectures": ["BertForSequenceClassification"], "id2label": {"0": "score"})",
       "id2label: one label means regression"},
      {R"("bert", "architectures": ["BertForSequenceClassification"], "problem_type": "multi_label_classification")",
       R"(problem_type: "multi_label_classification" is not)"},
      {R"("modernbert", "classifier_pooling": "max")", R"(classifier_pooling: "max" is not)"},
      {R"("llama", "quantization_config": {})", "quantization_config: quantized weights are not"},
      {R"("llama", "num_attention_heads": 0)", "num_attention_heads: expected an integer from 1"},
      {R"("llama", "use_sliding_window": true)", "use_sliding_window: true is not"}};
  for (const auto& bad : cases) {
    EXPECT_THAT(input_error_of([&] { model_of(R"("model_type": )" + bad.first); }),
                HasSubstr("config.json: " + bad.second));
  }
}

}  // namespace
}  // namespace quaver
