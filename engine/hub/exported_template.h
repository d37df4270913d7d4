#pragma once

#include <vector>

#include "engine/hub/model_folder.h"
#include "engine/tokenizers/tokenizer.h"

namespace quaver {

// If `model` was trained with another chat template than its tokenizer's, this makes it the only one in the
// tokenizer's `files`.
void use_trained_template(const ModelFolder& model, std::vector<TokenizerFile>& files);

}  // namespace quaver
