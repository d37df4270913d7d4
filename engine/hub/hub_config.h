#pragma once

#include "core/dtype.h"
#include "engine/io/json_value.h"
#include "engine/tokenizers/tokenizer.h"
#include "layers/models/model_spec.h"

// The config.json of a Hugging Face model, both ways.
namespace quaver {

JsonValue read_hub_config(const std::string& folder);

// Whether the text model, which alone is read, is only a part of what the config describes.
bool is_multimodal(const JsonValue& config);

// The model that a config describes, without its dropout. An option that would change the model's
// results, and that Quaver lacks, is an InputError.
ModelSpec model_of_hub_config(const JsonValue& config);

// What fills up a classifier's texts.
inline std::optional<int32_t> padding_of(const SpecialTokens& special) {
  return special.pad ? special.pad : special.eos;
}

// The config of the nearest model that `transformers` has; read it back to see how near that is.
std::string hub_config_text(const ModelSpec& model, const SpecialTokens& special, DType dtype);

}  // namespace quaver
