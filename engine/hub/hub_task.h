#pragma once

#include "engine/families/family.h"

// Which head a Hugging Face model has, and its labels.
namespace quaver {

// By `architectures`. A class that Quaver lacks is an InputError.
void read_hub_task(const JsonValue& config, ModelSpec& model);
void write_hub_task(const Family& family, const ModelSpec& model, nlohmann::json& config);

// Those of `id2label`, or `count` under the names that `transformers` makes up if that is absent.
std::vector<std::string> read_labels(const JsonValue& config, int64_t count);
// id2label and label2id.
nlohmann::json label_maps(const std::vector<std::string>& labels);

}  // namespace quaver
