#include "engine/training/export.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <utility>

#include "core/convert.h"
#include "core/error.h"
#include "core/log.h"
#include "engine/config/config_file.h"
#include "engine/hub/exported_template.h"
#include "engine/hub/hub_config.h"
#include "engine/hub/tokenizer_files.h"

namespace quaver {
namespace {

// The model that its export would describe. That is the test of whether it can be exported at all.
ModelSpec as_exported(const Config& config, const std::string& name) {
  const std::string text = hub_config_text(config.model, {}, DType::f32);
  const ModelSpec theirs = model_of_hub_config(JsonValue::parse(text, name + " cannot be exported"));

  Config ours = config;
  LayerSpec& layer = ours.model.layer;
  // None of these changes what the model computes, since a bias that it lacks is written as zeros.
  ours.model.family = theirs.family;
  ours.model.frozen.clear();
  if (!ours.model.has_labels()) ours.model.tuning = Tuning::none;
  layer.fuse_qkv_params = false;
  ours.model.scale_embeddings = ours.model.scale_embeddings && theirs.scale_embeddings;  // it is folded in
  for (bool LayerSpec::*bias :
       {&LayerSpec::norm_bias, &LayerSpec::qkv_bias, &LayerSpec::out_bias, &LayerSpec::mlp_bias}) {
    layer.*bias = layer.*bias || theirs.layer.*bias;
  }
  ours.model.head_bias = ours.model.head_bias || theirs.head_bias;
  Config exported = ours;
  exported.model = theirs;
  exported.model.lora = ours.model.lora;
  if (const std::vector<std::string> conflicts = resume_conflicts(ours, exported); !conflicts.empty()) {
    throw InputError("{} cannot be exported: transformers has no such model, and would change\n  {}", name,
                     fmt::join(conflicts, "\n  "));
  }
  return ours.model;
}

// For a family that does not scale its embeddings: the tables take the factor, as the run rounded it, and the
// norm before a tied head takes it out again.
void fold_embedding_scale(const Config& config, StoredWeights& weights) {
  const ModelSpec& model = config.model;
  float factor = std::sqrt(static_cast<float>(model.layer.hidden));
  round_to(config.precision.dtype, std::span(&factor, 1));
  for (const char* table : {"tokens", "positions", "token_types"})
    weights.rescale(fmt::format("embedding.{}.weight", table), factor);
  if (!model.tied || model.has_labels()) return;
  const std::string norm = model.task == Task::masked_tokens ? "head.transform.norm" : "norm";
  for (const char* suffix : {".weight", ".bias"}) weights.rescale(norm + suffix, 1 / factor);
}

// The name of the Hugging Face model under the adapters, or nothing if there is none, if it is gone, or if
// the run has changed its options.
std::string base_name_of(const Config& config) {
  if (!config.model_from) return {};
  try {
    const ModelFolder base = find_model(*config.model_from);
    if (base.checkpoint || (base.adapter && base.path == *base.adapter / kAdapterBaseFolder)) return {};
    if (is_multimodal(read_hub_config(base.path))) return {};  // its modules have other names
    Config theirs = config;
    theirs.model = config_of(base).model;
    // The adapter brings these itself.
    theirs.model.lora = config.model.lora;
    theirs.model.tuning = config.model.tuning;
    theirs.model.labels = config.model.labels;
    theirs.model.preference_beta = config.model.preference_beta;
    const int64_t base_vocab = std::exchange(theirs.model.vocab, config.model.vocab);
    if (!resume_conflicts(config, theirs).empty()) return {};
    if (base_vocab != config.model.vocab) {
      log::warn(
          "the adapter has {0} tokens and its base {1}: call resize_token_embeddings({0}) on the base "
          "before PEFT loads the adapter",
          config.model.vocab, base_vocab);
    }
    return public_name_of(base.path);
  } catch (const InputError&) {
    return {};
  }
}

Accessories accessories_of(const ModelFolder& model, const Config& config) {
  Accessories accessories{.carried = carried_files(model, config.model)};
  if (model.checkpoint || has_tokenizer(config.data.tokenizer)) {
    const std::unique_ptr<Tokenizer> tokenizer = load_tokenizer(config);
    accessories.special = tokenizer->special();
    accessories.tokenizer = hub_tokenizer_files(*tokenizer);
    use_trained_template(model, accessories.tokenizer);
    if (config.model.has_labels()) pad_with_end_token(accessories.tokenizer, *tokenizer);
    if (family_of(config.model).imposes_tokenizer && !splits_as_qwen2(*tokenizer)) {
      log::warn(
          "the tokenizer ({}) is not Qwen2's, but AutoTokenizer splits text by Qwen2's rules beside a model "
          "of "
          "this type, and so gives other ids; load it with PreTrainedTokenizerFast.from_pretrained",
          config.data.tokenizer);
    }
  } else {
    log::warn("{} has no tokenizer, so neither has its export", model.path.string());
  }
  add_stop_ids(accessories.carried, accessories.special, config.model);
  return accessories;
}

}  // namespace

std::vector<std::string> export_model(const ModelFolder& model, const std::filesystem::path& out,
                                      const ExportOptions& options) {
  const Config config = config_of(model);
  const ModelSpec exported = as_exported(config, model.path.string());
  StoredWeights weights(model, config.model);
  if (config.model.scale_embeddings && !exported.scale_embeddings) fold_embedding_scale(config, weights);
  const Accessories accessories = accessories_of(model, config);
  const LoraSpec& lora = config.model.lora;
  if (lora.rank > 0 && !options.merge_lora) {
    if (const std::vector<int32_t> stops = stop_ids(accessories.carried, accessories.special);
        stops.size() > 1) {
      log::info(
          "PEFT keeps the base model's stop ids. This model's are in {}: pass eos_token_id=[{}] to generate",
          kGenerationFile, fmt::join(stops, ", "));
    }
    return write_adapter_folder(out, exported, weights, accessories, base_name_of(config), options);
  }
  if (lora.rank == 0 && options.merge_lora) log::warn("{} has no adapters to merge", model.path.string());
  weights.merge(lora);
  return write_hub_folder(out, exported, weights, accessories, options);
}

}  // namespace quaver
