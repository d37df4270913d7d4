#pragma once

#include <filesystem>

#include "engine/io/json_value.h"
#include "engine/tokenizers/tokenizer.h"

namespace quaver::tokenizers {

// The files of one tokenizer, in memory.
struct Source {
  static constexpr std::int64_t kMaxFileBytes = std::int64_t{256} << 20;
  static constexpr std::string_view kJsonName = "tokenizer.json";

  // `path` is a folder or one file. A file with a standard name brings the settings that lie beside it.
  static Source read(const std::filesystem::path& path);
  static std::optional<std::filesystem::path> find_in(const std::filesystem::path& folder);

  bool is_json() const { return files.front().name == kJsonName; }
  // One of the files, parsed. Empty if it is absent.
  JsonValue json(std::string_view name) const;

  std::filesystem::path path;        // of the first file
  std::vector<TokenizerFile> files;  // the tokenizer.json or SentencePiece model, then its settings
  std::string model_config;          // the config.json beside them, which is the model's to keep
};

}  // namespace quaver::tokenizers
