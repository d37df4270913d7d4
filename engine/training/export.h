#pragma once

#include "engine/hub/hub_writer.h"

namespace quaver {

// Writes `model` as a Hugging Face folder, or its adapters as a PEFT folder unless they are to be merged, and
// returns the names of the files. Throws InputError, naming the keys, if `transformers` has no model with its
// options.
std::vector<std::string> export_model(const ModelFolder& model, const std::filesystem::path& out,
                                      const ExportOptions& options = {});

}  // namespace quaver
