#pragma once

#include "engine/storage/checkpoint.h"

namespace quaver {

// The files that describe a Hugging Face model and a checkpoint's.
constexpr const char* kHubConfigFile = "config.json";
constexpr const char* kConfigFile = "config.yaml";
// Both keep their weights under this name, unless they are sharded.
constexpr const char* kWeightsFile = "model.safetensors";
constexpr const char* kShardIndexFile = "model.safetensors.index.json";

// Where a trained model lies: a checkpoint, or else a Hugging Face folder, perhaps with an adapter on it.
struct ModelFolder {
  explicit ModelFolder(std::filesystem::path hub_folder) : path(std::move(hub_folder)) {}
  ModelFolder(const Checkpoint& saved) : path(std::filesystem::absolute(saved.folder)), checkpoint(saved) {}

  std::filesystem::path path;  // absolute
  std::optional<Checkpoint> checkpoint;
  std::optional<std::filesystem::path> adapter;  // a PEFT folder, whose base model is in `path`
};

// `name` is a Hugging Face or PEFT folder, a checkpoint, a run folder, which stands for its newest intact
// checkpoint, or a hub name such as openai-community/gpt2. A relative path starts at `base`.
ModelFolder find_model(const std::string& name, const std::filesystem::path& base = {},
                       const Repair& repair = {});

// What other programs would call a Hugging Face folder: its hub name if it is in the cache, else its path.
std::string public_name_of(const std::filesystem::path& folder);

// The folder of hub model `name` in the local Hugging Face cache, unless `base / name` exists. Nothing is
// ever downloaded.
std::optional<std::filesystem::path> find_in_hub_cache(const std::string& name,
                                                       const std::filesystem::path& base = {});

}  // namespace quaver
