#include "engine/hub/carried_files.h"

#include <algorithm>
#include <limits>

#include "engine/hub/hub_config.h"
#include "engine/hub/stored_weights.h"
#include "engine/io/file.h"
#include "engine/io/json.h"

namespace quaver {
namespace {

constexpr const char* kStopKey = "eos_token_id";
constexpr int64_t kMostCarriedBytes = int64_t{1} << 30;

// One id or a list. Some configs spell "none" as -1.
std::vector<int32_t> listed_stops(const JsonValue& config) {
  const JsonValue stated = config[kStopKey];
  std::vector<int32_t> ids;
  for (const JsonValue& item : stated.is_array() || !stated ? stated.elements() : std::vector{stated}) {
    const int64_t id = item.integer(-1, std::numeric_limits<int32_t>::max());
    if (id >= 0) ids.push_back(static_cast<int32_t>(id));
  }
  return ids;
}

// As in `transformers`, config.json serves where there is no generation config.
void carry_generation_config(const ModelFolder& folder, CarriedFiles& files) {
  for (const std::filesystem::path& place : {folder.adapter.value_or(folder.path), folder.path}) {
    const std::filesystem::path path = place / kGenerationFile;
    if (!std::filesystem::exists(path)) continue;
    listed_stops(JsonValue::parse(files[kGenerationFile] = read_whole_file(path, 16 << 20), path.string()));
    return;
  }
  const std::vector<int32_t> ids = listed_stops(read_hub_config(folder.path));
  if (!ids.empty()) files[kGenerationFile] = Json{{kStopKey, ids}}.dump();
}

}  // namespace

CarriedFiles carried_files(const ModelFolder& folder, const ModelSpec& model) {
  CarriedFiles files;
  if (model.has_labels()) return files;
  if (folder.checkpoint) {
    for (const char* name : {kGenerationFile, kCarriedWeightsFile}) {
      if (folder.checkpoint->contains(name))
        files[name] = read_whole_file(folder.checkpoint->file(name), kMostCarriedBytes);
    }
  } else if (model.task != Task::masked_tokens) {
    carry_generation_config(folder, files);
  } else if (std::string tensors = carried_weights(folder, family_of(model)); !tensors.empty()) {
    files[kCarriedWeightsFile] = std::move(tensors);
  }
  return files;
}

std::vector<int32_t> stop_ids(const CarriedFiles& files, const SpecialTokens& special) {
  std::vector<int32_t> ids;
  if (special.eos) ids.push_back(*special.eos);
  if (!files.contains(kGenerationFile)) return ids;
  for (const int32_t id : listed_stops(JsonValue::parse(files.at(kGenerationFile), kGenerationFile))) {
    if (std::ranges::count(ids, id) == 0) ids.push_back(id);
  }
  return ids;
}

void add_stop_ids(CarriedFiles& files, const SpecialTokens& special, const ModelSpec& model,
                  const std::set<int32_t>& more) {
  if (model.has_labels() || model.task == Task::masked_tokens) return;
  std::vector<int32_t> ids = stop_ids(files, special);
  const std::size_t known = ids.size();
  for (const int32_t id : more) {
    if (std::ranges::count(ids, id) == 0) ids.push_back(id);
  }
  if (ids.size() == known && !files.contains(kGenerationFile)) return;
  std::erase_if(ids, [&](int32_t id) { return id >= model.vocab; });

  // Once the file exists, `transformers` takes nothing of this from config.json.
  Json config = Json::object();
  if (special.bos) config["bos_token_id"] = *special.bos;
  if (special.pad) config["pad_token_id"] = *special.pad;
  if (model.decoder_layers > 0) config["decoder_start_token_id"] = special.pad.value_or(0);
  if (files.contains(kGenerationFile))
    config.update(parse_json_object(files[kGenerationFile], kGenerationFile));
  config.erase("_from_model_config");  // which would let config.json's single id win
  config[kStopKey] = ids.size() > 1 ? Json(ids) : (ids.empty() ? Json() : Json(ids.front()));
  files[kGenerationFile] = config.dump(2) + '\n';
}

}  // namespace quaver
