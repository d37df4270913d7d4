#pragma once

#include <map>
#include <set>

#include "engine/hub/model_folder.h"
#include "engine/tokenizers/tokenizer.h"
#include "layers/models/model_spec.h"

// What a model has besides the weights that Quaver trains. It goes from the source to each checkpoint and on
// to the export, so the source need not last.
namespace quaver {

constexpr const char* kGenerationFile = "generation_config.json";
// The tensors of Family::carried, under the names that an export gives them.
constexpr const char* kCarriedWeightsFile = "carried.safetensors";

using CarriedFiles = std::map<std::string, std::string>;  // from name to contents

// Those of `folder` that suit `model`.
CarriedFiles carried_files(const ModelFolder& folder, const ModelSpec& model);

// The ids that end a generated text: the tokenizer's own first, then those of the generation config.
std::vector<int32_t> stop_ids(const CarriedFiles& files, const SpecialTokens& special);
// Makes the generation config list all of those, and `more`. With nothing to add, none is made.
void add_stop_ids(CarriedFiles& files, const SpecialTokens& special, const ModelSpec& model,
                  const std::set<int32_t>& more = {});

}  // namespace quaver
