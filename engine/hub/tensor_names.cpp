#include "engine/hub/tensor_names.h"

#include <fnmatch.h>

#include <algorithm>
#include <span>

#include "core/error.h"
#include "layers/models/model.h"

namespace quaver {
namespace {

// A module of ours and its name in `transformers`. # stands for the layer's number.
using Rename = std::pair<std::string_view, std::string_view>;

constexpr Rename kGpt2Names[] = {
    {"embedding.tokens", "transformer.wte"},
    {"embedding.positions", "transformer.wpe"},
    {"layers.#.attention.norm", "transformer.h.#.ln_1"},
    {"layers.#.attention.q", "transformer.h.#.attn.c_attn"},
    {"layers.#.attention.k", "transformer.h.#.attn.c_attn"},
    {"layers.#.attention.v", "transformer.h.#.attn.c_attn"},
    {"layers.#.attention.out", "transformer.h.#.attn.c_proj"},
    {"layers.#.mlp.norm", "transformer.h.#.ln_2"},
    {"layers.#.mlp.up", "transformer.h.#.mlp.c_fc"},
    {"layers.#.mlp.down", "transformer.h.#.mlp.c_proj"},
    {"norm", "transformer.ln_f"},
    {"head", "lm_head"},
};

constexpr Rename kBertNames[] = {
    {"embedding.tokens", "bert.embeddings.word_embeddings"},
    {"embedding.positions", "bert.embeddings.position_embeddings"},
    {"embedding.token_types", "bert.embeddings.token_type_embeddings"},
    {"embedding.norm", "bert.embeddings.LayerNorm"},
    {"layers.#.attention.q", "bert.encoder.layer.#.attention.self.query"},
    {"layers.#.attention.k", "bert.encoder.layer.#.attention.self.key"},
    {"layers.#.attention.v", "bert.encoder.layer.#.attention.self.value"},
    {"layers.#.attention.out", "bert.encoder.layer.#.attention.output.dense"},
    {"layers.#.mlp.norm", "bert.encoder.layer.#.attention.output.LayerNorm"},
    {"layers.#.mlp.up", "bert.encoder.layer.#.intermediate.dense"},
    {"layers.#.mlp.down", "bert.encoder.layer.#.output.dense"},
    {"layers.#.output_norm", "bert.encoder.layer.#.output.LayerNorm"},
    {"head.transform.dense", "cls.predictions.transform.dense"},
    {"head.transform.norm", "cls.predictions.transform.LayerNorm"},
    {"head", "cls.predictions.decoder"},
};

// Within either stack. The decoder's MLP is its layer.2, and an ungated MLP's wi_1 is plain wi.
constexpr Rename kT5Names[] = {
    {"embedding.tokens", "shared"},
    {"relative_bias", "block.0.layer.0.SelfAttention.relative_attention_bias"},
    {"layers.#.attention.norm", "block.#.layer.0.layer_norm"},
    {"layers.#.attention.q", "block.#.layer.0.SelfAttention.q"},
    {"layers.#.attention.k", "block.#.layer.0.SelfAttention.k"},
    {"layers.#.attention.v", "block.#.layer.0.SelfAttention.v"},
    {"layers.#.attention.out", "block.#.layer.0.SelfAttention.o"},
    {"layers.#.cross_attention.norm", "block.#.layer.1.layer_norm"},
    {"layers.#.cross_attention.q", "block.#.layer.1.EncDecAttention.q"},
    {"layers.#.cross_attention.k", "block.#.layer.1.EncDecAttention.k"},
    {"layers.#.cross_attention.v", "block.#.layer.1.EncDecAttention.v"},
    {"layers.#.cross_attention.out", "block.#.layer.1.EncDecAttention.o"},
    {"layers.#.mlp.norm", "block.#.layer.1.layer_norm"},
    {"layers.#.mlp.gate", "block.#.layer.1.DenseReluDense.wi_0"},
    {"layers.#.mlp.up", "block.#.layer.1.DenseReluDense.wi_1"},
    {"layers.#.mlp.down", "block.#.layer.1.DenseReluDense.wo"},
    {"norm", "final_layer_norm"},
    {"head", "lm_head"},
};

// Also InternLM's and Qwen2's.
constexpr Rename kLlamaNames[] = {
    {"embedding.tokens", "model.embed_tokens"},
    {"layers.#.attention.norm", "model.layers.#.input_layernorm"},
    {"layers.#.attention.q", "model.layers.#.self_attn.q_proj"},
    {"layers.#.attention.k", "model.layers.#.self_attn.k_proj"},
    {"layers.#.attention.v", "model.layers.#.self_attn.v_proj"},
    {"layers.#.attention.out", "model.layers.#.self_attn.o_proj"},
    {"layers.#.mlp.norm", "model.layers.#.post_attention_layernorm"},
    {"layers.#.mlp.gate", "model.layers.#.mlp.gate_proj"},
    {"layers.#.mlp.up", "model.layers.#.mlp.up_proj"},
    {"layers.#.mlp.down", "model.layers.#.mlp.down_proj"},
    {"norm", "model.norm"},
    {"head", "lm_head"},
};

std::span<const Rename> names_of(Family family) {
  if (family == Family::gpt) return kGpt2Names;
  if (family == Family::bert) return kBertNames;
  if (family == Family::t5) return kT5Names;
  return kLlamaNames;
}

void replace_first(std::string& text, std::string_view from, std::string_view to) {
  if (const size_t at = text.find(from); at != std::string::npos) text.replace(at, from.size(), to);
}

// "decoder.layers.3.mlp.up.weight" is a stack, a module with its number, and a suffix.
std::string hub_name(const ModelSpec& model, const std::string& ours) {
  const bool in_stack = ours.starts_with("encoder.") || ours.starts_with("decoder.");
  const std::string stack = ours.substr(0, in_stack ? ours.find('.') + 1 : 0);
  const std::string suffix = ours.substr(ours.rfind('.'));
  std::string module = ours.substr(stack.size(), ours.size() - stack.size() - suffix.size());
  std::string number;
  if (const size_t digit = module.find_first_of("0123456789"); digit != std::string::npos) {
    number = module.substr(digit, module.find('.', digit) - digit);
    module.replace(digit, number.size(), "#");
  }
  const std::span<const Rename> names = names_of(model.family);
  const auto rename = std::ranges::find(names, module, &Rename::first);
  if (rename == names.end()) throw InputError("transformers' model of this family has nothing like {}", ours);
  std::string theirs(rename->second);
  if (stack == "decoder." && module.starts_with("layers.#.mlp"))
    replace_first(theirs, ".layer.1.", ".layer.2.");
  if (!model.layer.gated) replace_first(theirs, "wi_1", "wi");
  replace_first(theirs, "#", number);
  return stack + theirs + suffix;
}

std::vector<std::string> with_tied_names(const ModelSpec& model, const std::string& ours) {
  std::vector<std::string> names{hub_name(model, ours)};
  if (ours == "head.bias") names.insert(model.tied ? names.begin() : names.end(), "cls.predictions.bias");
  if (ours != "embedding.tokens.weight") return names;
  if (model.family == Family::t5) {
    names.insert(names.end(), {"encoder.embed_tokens.weight", "decoder.embed_tokens.weight"});
  }
  if (model.tied) names.push_back(hub_name(model, "head.weight"));
  return names;
}

}  // namespace

int64_t FileTensor::rows() const { return parts.back().first + parts.back().size - parts.front().first; }

std::vector<int64_t> FileTensor::shape() const {
  if (cols == 0) return {rows()};
  return transposed ? std::vector{cols, rows()} : std::vector{rows(), cols};
}

std::vector<float> FileTensor::gather(
    const std::function<std::vector<float>(const Part&)>& values_of_part) const {
  std::vector<float> values = values_of_part(parts.front());
  for (const Part& part : std::span(parts).subspan(1)) {
    const std::vector<float> next = values_of_part(part);
    values.insert(values.end(), next.begin(), next.end());
  }
  if (transposed) return quaver::transposed(values, rows());
  return values;
}

std::vector<FileTensor> hub_tensors(const ModelSpec& model) {
  const Model declared(model, {}, {});
  std::vector<FileTensor> tensors;
  for (const Parameter& parameter : declared.parameters().all()) {
    if (is_lora(parameter.name)) continue;
    for (const Part& part : parameter.parts) {
      std::vector<std::string> names = with_tied_names(model, part.name);
      if (tensors.empty() || tensors.back().names != names) {
        const bool is_conv1d =
            model.family == Family::gpt && part.name.starts_with("layers.") && !parameter.is_vector();
        tensors.push_back({std::move(names), {}, parameter.is_vector() ? 0 : parameter.cols, is_conv1d});
      }
      tensors.back().parts.push_back(part);
    }
  }
  return tensors;
}

std::string canonical_hub_name(std::string name) {
  for (const std::string_view prefix : {"transformer.", "bert.", "model."}) {
    if (name.starts_with(prefix)) name.erase(0, prefix.size());
  }
  replace_first(name, "LayerNorm.gamma", "LayerNorm.weight");
  replace_first(name, "LayerNorm.beta", "LayerNorm.bias");
  return name;
}

bool is_unused_hub_tensor(const std::string& name) {
  constexpr const char* kPatterns[] = {
      "h.*.attn.bias",       "h.*.attn.masked_bias",   "embeddings.position_ids",
      "pooler.dense.*",      "cls.seq_relationship.*", "*.EncDecAttention.relative_attention_bias.weight",
      "*rotary_emb.inv_freq"};
  return std::ranges::any_of(kPatterns,
                             [&](const char* pattern) { return fnmatch(pattern, name.c_str(), 0) == 0; });
}

std::vector<float> transposed(const std::vector<float>& values, int64_t rows) {
  constexpr int64_t kBand = 16;  // rows that fill a cache line of the result
  const int64_t cols = std::ssize(values) / rows;
  std::vector<float> result(values.size());
  for (int64_t band = 0; band < rows; band += kBand) {
    for (int64_t col = 0; col < cols; ++col) {
      for (int64_t row = band; row < std::min(band + kBand, rows); ++row)
        result[col * rows + row] = values[row * cols + col];
    }
  }
  return result;
}

}  // namespace quaver
