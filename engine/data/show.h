#pragma once

#include <string>
#include <vector>

#include "engine/tokenizers/tokenizer.h"
#include "layers/models/batch.h"

namespace quaver {

// A sample for a person to read.
struct ShownSample {
  std::vector<int32_t> tokens;   // what the model reads, without padding
  std::vector<int32_t> targets;  // as in a Batch
  // The tokens decoded, with each run of targets between « and ». Control characters are escaped, and so are
  // those two where the data has them.
  std::string text;
};

// `batch` holds one sample. With `labels`, its targets are those, and are shown by name.
ShownSample show_sample(const Batch& batch, const Tokenizer& tokenizer,
                        const std::vector<std::string>& labels = {});

}  // namespace quaver
