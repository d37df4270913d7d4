#include "engine/hub/model_folder.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>

#include "engine/hub/peft.h"
#include "engine/io/file.h"

namespace quaver {
namespace {

namespace fs = std::filesystem;

bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

// "name" or "owner/name".
bool is_hub_name(std::string_view name) {
  const auto is_word = [](std::string_view word) {
    const auto is_allowed = [](unsigned char c) {
      return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.';
    };
    return !word.empty() && word[0] != '.' && std::ranges::all_of(word, is_allowed);
  };
  const size_t slash = name.find('/');
  return is_word(name.substr(0, slash)) &&
         (slash == std::string_view::npos || is_word(name.substr(slash + 1)));
}

// The variables that huggingface_hub reads, in its order.
fs::path hub_cache() {
  constexpr std::pair<const char*, const char*> kPlaces[] = {{"HF_HUB_CACHE", ""},
                                                             {"HUGGINGFACE_HUB_CACHE", ""},
                                                             {"HF_HOME", "/hub"},
                                                             {"XDG_CACHE_HOME", "/huggingface/hub"},
                                                             {"HOME", "/.cache/huggingface/hub"}};
  for (const auto& [variable, rest] : kPlaces) {
    const char* value = std::getenv(variable);
    if (value != nullptr && *value != '\0') return std::string(value) + rest;
  }
  return {};
}

// Many repositories also hold the weights in other formats, at several times the size.
std::string download_command(const std::string& name) {
  return fmt::format(
      "hf download {} --include '*.json' --include '*.safetensors' --include '*.model' --include '*.jinja'",
      name);
}

ModelFolder with_base_model(const fs::path& adapter) {
  ModelFolder model(adapter / kAdapterBaseFolder);
  model.adapter = adapter;
  if (is_present(model.path / kHubConfigFile)) return model;
  const JsonValue base = read_adapter_config(adapter)["base_model_name_or_path"];
  const std::string& name = base.string();
  model.path = find_in_hub_cache(name).value_or(fs::absolute(name.empty() ? "." : name));
  if (is_present(model.path / kHubConfigFile)) return model;
  base.fail(fmt::format(
      "{:.200} is no Hugging Face folder, and is not in the cache, {}. Link to it as {}{}", base.dump(),
      hub_cache().string(), (adapter / kAdapterBaseFolder).string(),
      is_hub_name(name) ? fmt::format(", or download it:\n  {:.400}", download_command(name)) : ""));
}

}  // namespace

std::string public_name_of(const fs::path& folder) {
  std::string name = folder.parent_path().parent_path().filename();
  if (!name.starts_with("models--")) return folder;
  name.erase(0, name.find("--") + 2);
  if (const size_t dashes = name.find("--"); dashes != std::string::npos) name.replace(dashes, 2, "/");
  return find_in_hub_cache(name) == folder ? name : folder.string();
}

std::optional<fs::path> find_in_hub_cache(const std::string& name, const fs::path& base) {
  if (!is_hub_name(name) || is_present(base / name)) return std::nullopt;
  std::string entry = "models--" + name;
  if (const size_t slash = entry.find('/'); slash != std::string::npos) entry.replace(slash, 1, "--");
  const fs::path reference = hub_cache() / entry / "refs" / "main";
  if (!is_present(reference)) return std::nullopt;
  std::string commit = read_whole_file(reference, 256);
  while (commit.ends_with('\n')) commit.pop_back();
  if (commit.empty() || commit.find_first_not_of("0123456789abcdef") != std::string::npos) {
    throw InputError("{}: expected a commit hash", reference.string());
  }
  return fs::absolute(hub_cache() / entry / "snapshots" / commit);
}

ModelFolder find_model(const std::string& name, const fs::path& base, const Repair& repair) {
  const std::optional<fs::path> cached = find_in_hub_cache(name, base);
  const fs::path path = cached.value_or(fs::absolute(base / (name.empty() ? "." : name)));
  if (is_checkpoint(path)) return open_checkpoint(path, repair);
  if (is_present(path / kHubConfigFile)) return ModelFolder(path);
  if (is_present(path / kAdapterConfigFile)) return with_base_model(path);
  if (cached || (!is_present(path) && is_hub_name(name))) {
    throw InputError(
        "{}: no such folder, and no such model in the Hugging Face cache, {}. To download one of that "
        "name:\n  {}",
        name, hub_cache().string(), download_command(name));
  }
  if (fs::is_regular_file(path)) throw InputError("{} is a file; name the model's folder", path.string());
  if (name.starts_with("https://") || name.starts_with("http://"))
    throw InputError("{:.200}: Quaver downloads nothing; name a folder, or a model as OWNER/NAME", name);
  if (!fs::is_directory(path)) throw InputError("{}: no such folder", path.string());
  if (std::optional<Checkpoint> newest = newest_checkpoint(path / "checkpoints", repair)) return *newest;
  throw InputError(
      "{} is neither a checkpoint, a run folder that holds one, nor a Hugging Face folder with a {}",
      path.string(), kHubConfigFile);
}

}  // namespace quaver
