#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "engine/config/config.h"
#include "engine/hub/model_folder.h"
#include "engine/tokenizers/tokenizer.h"

namespace quaver {

// Reads a YAML file and those it extends, then applies `overrides`, each "section.key=value".
// Throws InputError with file, line and cause.
Config load_config(const std::filesystem::path& file, const std::vector<std::string>& overrides = {});

// The same for text in memory, which cannot extend a file. `file` names it and anchors its paths.
Config parse_config(const std::string& yaml, const std::filesystem::path& file,
                    const std::vector<std::string>& overrides = {});

// The same as load_config, with `model` and its tokenizer in the place of those that the file describes.
Config load_config_for(const ModelFolder& model, const std::filesystem::path& file,
                       const std::vector<std::string>& overrides = {});

// The config that a checkpoint was trained with, reading the checkpoint's own copy of the tokenizer. For a
// Hugging Face model, that of a file with only `model.from`.
Config config_of(const ModelFolder& model, const std::vector<std::string>& overrides = {});

// Every key with its resolved value. Loading the result gives the same config.
std::string to_yaml(const Config& config);

struct ChangedKey {
  std::string name;
  std::string text;  // "name: was X, now Y"
  bool is_fixed = false;
};
std::vector<ChangedKey> changed_keys(const Config& saved, const Config& now);

// The text of each change that keeps a checkpoint of `saved` from resuming under `now`. A tokenizer's path
// is not one: its contents count, and only the checkpoint has those.
std::vector<std::string> resume_conflicts(const Config& saved, const Config& now);

// The tokenizer that `config` names, with its added tokens. The byte tokenizer gets the special ids of the
// family's objective.
std::unique_ptr<Tokenizer> load_tokenizer(const Config& config);

// Every key in Markdown, a table a section.
std::string config_reference();

}  // namespace quaver
