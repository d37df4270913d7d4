#pragma once

#include <filesystem>
#include <map>

#include "engine/hub/tensor_names.h"
#include "engine/io/json_value.h"

// LoRA adapters as PEFT keeps them. It has one pair for a fused QKV where we have three, so on the way out
// ours are stacked along the rank, with each B beside zeros, and on the way in they share that pair's A.
namespace quaver {

constexpr const char* kAdapterConfigFile = "adapter_config.json";
constexpr const char* kAdapterWeightsFile = "adapter_model.safetensors";
// The id2label of a classifier, for which PEFT has no place.
constexpr const char* kAdapterLabelsFile = "labels.json";
// An exported adapter whose base model exists nowhere else has it in this subfolder.
constexpr const char* kAdapterBaseFolder = "base";

JsonValue read_adapter_config(const std::filesystem::path& folder);

// The rank and alpha. An option that would change the results, and that Quaver lacks, is an InputError.
LoraSpec lora_of_adapter_config(const JsonValue& config);

// The last word of a weight's module, by which PEFT finds it.
inline std::string module_word(const FileTensor& weight) {
  const std::string module = projection_of(weight.names.front());
  return module.substr(module.rfind('.') + 1);
}

struct PeftAdapter {
  ModelSpec model;  // the base, with the adapter's pairs, head and vocabulary
  // Each A and B, and each tensor that replaces one of the base's, by the name of our part.
  std::map<std::string, std::vector<float>> matrices;
};

// Throws InputError for a tensor that is missing, unknown, or of another shape than `base` needs.
PeftAdapter read_peft_adapter(const std::filesystem::path& folder, const ModelSpec& base);

using PartReader = std::function<std::vector<float>(const Part&)>;

// Writes the files of `model`'s adapters, the config last.
void write_peft_adapter(const std::filesystem::path& folder, const ModelSpec& model, const PartReader& read,
                        const std::string& base_name, DType dtype);

}  // namespace quaver
