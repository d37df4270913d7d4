#pragma once

#include "engine/hub/carried_files.h"
#include "engine/hub/stored_weights.h"

namespace quaver {

struct ExportOptions {
  std::optional<DType> dtype;  // empty is that of the stored weights
  int64_t shard_bytes =
      int64_t{4} << 30;  // the most in a file, and so in memory, unless one tensor is larger
  bool merge_lora = false;
};

// What an export has beside the trained weights.
struct Accessories {
  SpecialTokens special;
  std::vector<TokenizerFile> tokenizer;
  CarriedFiles carried;
};

// Writes a Hugging Face folder for `model`, which `transformers` must have as it is. A bias that `weights`
// lacks is written as zeros. The config comes last, so a folder that has one is
// whole. Returns the names of the files.
std::vector<std::string> write_hub_folder(const std::filesystem::path& folder, const ModelSpec& model,
                                          const StoredWeights& weights, const Accessories& accessories,
                                          const ExportOptions& options);

// The same for a PEFT folder of `model`'s adapters. If `base_name` is empty, the base model goes into it too.
std::vector<std::string> write_adapter_folder(const std::filesystem::path& folder, const ModelSpec& model,
                                              const StoredWeights& weights, const Accessories& accessories,
                                              std::string base_name, const ExportOptions& options);

}  // namespace quaver
