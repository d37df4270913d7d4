#pragma once

#include "engine/config/schema.h"
#include "engine/hub/model_folder.h"

// What `model.from` brings to a config: settings that lie beneath all others.
namespace quaver::config {

// Puts the cache's folder in the place of a hub name that `data.tokenizer` gives.
void resolve_hub_tokenizer(std::vector<Layer>& layers);

// The model that `model.from` names. Empty also if the layers describe the whole model themselves, as a
// run's config.yaml does: that stays readable when the model it started from is gone.
std::optional<ModelFolder> find_source(const std::vector<Layer>& layers, const Schema& schema);

// Its shape, its tokenizer, and the sequence and FP8 recipe that suit it.
Layer inherited_settings(const ModelFolder& source);

// The first of `layers` is the inherited one. Its labels do not serve a task that a later one chooses.
void drop_labels_of_other_task(std::vector<Layer>& layers);

// Throws InputError if `given` has resolved `key` to another model than the inherited one.
void check_inherited(const Key& key, const Setting* given, const Layer& inherited);

}  // namespace quaver::config
