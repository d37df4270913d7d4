#pragma once

#include <set>

#include "engine/data/dataset.h"
#include "engine/hub/stored_weights.h"

// Warnings for settings that run, but not as their user would expect.
namespace quaver {

// The length beyond which rotary frequencies depend on the length itself, if they ever do.
std::optional<int64_t> unstretched_length(const ModelSpec& model);

// The stretch follows data.sequence, and so reaches short texts too.
void warn_of_stretched_texts(const Config& config, const Dataset& data);

// `before` are the pairs that lie in `folder`.
void warn_of_rescaled_adapter(const LoraSpec& before, const LoraSpec& now,
                              const std::filesystem::path& folder);

// A frozen head cannot single out a token whose row pre-training left at zero, or like those of other unused
// tokens. `endings` are the tokens that end the answers.
void warn_of_untrained_endings(const Config& config, const StoredWeights& weights,
                               const ParameterStore& parameters, const Tokenizer& tokenizer,
                               const std::set<int32_t>& endings);

}  // namespace quaver
