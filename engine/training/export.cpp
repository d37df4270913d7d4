#include "engine/training/export.h"

#include <fmt/format.h>

#include "core/error.h"
#include "core/log.h"
#include "engine/config/config_file.h"
#include "engine/hub/hub_config.h"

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
  layer.fuse_qkv_params = false;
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

// The name of the Hugging Face model under the adapters, or nothing if there is none, if it is gone, or if
// the run has changed its options.
std::string base_name_of(const Config& config) {
  if (!config.model_from) return {};
  try {
    const ModelFolder base = find_model(*config.model_from);
    if (base.checkpoint || base.path.filename() == kAdapterBaseFolder) return {};
    if (is_multimodal(read_hub_config(base.path))) return {};  // its modules have other names
    Config theirs = config;
    theirs.model = config_of(base).model;
    theirs.model.lora = config.model.lora;
    return resume_conflicts(config, theirs).empty() ? public_name_of(base.path) : "";
  } catch (const InputError&) {
    return {};
  }
}

}  // namespace

std::vector<std::string> export_model(const ModelFolder& model, const std::filesystem::path& out,
                                      const ExportOptions& options) {
  const Config config = config_of(model);
  const ModelSpec exported = as_exported(config, model.path.string());
  StoredWeights weights(model, config.model);
  std::unique_ptr<Tokenizer> tokenizer;
  if (model.checkpoint || has_tokenizer(config.data.tokenizer)) {
    tokenizer = load_tokenizer(config);
  } else {
    log::warn("{} has no tokenizer, so neither has its export", model.path.string());
  }
  const LoraSpec& lora = config.model.lora;
  if (lora.rank > 0 && !options.merge_lora)
    return write_adapter_folder(out, exported, weights, tokenizer.get(), base_name_of(config), options);
  if (lora.rank == 0 && options.merge_lora) log::warn("{} has no adapters to merge", model.path.string());
  weights.merge(lora);
  return write_hub_folder(out, exported, weights, tokenizer.get(), options);
}

}  // namespace quaver
