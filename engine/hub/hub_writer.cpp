#include "engine/hub/hub_writer.h"

#include <algorithm>
#include <cmath>
#include <deque>

#include "core/convert.h"
#include "core/log.h"
#include "engine/hub/hub_config.h"
#include "engine/io/file.h"
#include "engine/io/json.h"

namespace quaver {
namespace {

namespace fs = std::filesystem;
using Shard = std::vector<FileTensor>;

int64_t bytes_of(const FileTensor& tensor, DType dtype) {
  return tensor.rows() * std::max<int64_t>(tensor.cols, 1) * size_of(dtype);
}

std::vector<FileTensor> tensors_to_write(const ModelSpec& model) {
  std::vector<FileTensor> tensors;
  for (const FileTensor& tensor : hub_tensors(model)) {
    const std::size_t copies = tensor.layout == HubModule::every_name ? tensor.names.size() : 1;
    for (std::size_t index = 0; index < copies; ++index)
      tensors.emplace_back(tensor).names = {tensor.names[index]};
  }
  return tensors;
}

std::vector<Shard> into_shards(const std::vector<FileTensor>& tensors, DType dtype, int64_t most_bytes) {
  std::vector<Shard> shards;
  int64_t filled = 0;
  for (const FileTensor& tensor : tensors) {
    filled += bytes_of(tensor, dtype);
    if (shards.empty() || filled > most_bytes) {
      shards.emplace_back();
      filled = bytes_of(tensor, dtype);
    }
    shards.back().push_back(tensor);
  }
  return shards;
}

// A bias that the model lacks is zeros.
std::vector<float> values_or_zeros(const StoredWeights& weights, const Part& part) {
  return weights.contains(part) || !part.name.ends_with(".bias") ? weights.read(part)
                                                                 : std::vector<float>(part.size);
}

std::vector<NamedTensor> carried_tensors(const CarriedFiles& files) {
  std::vector<NamedTensor> tensors;
  const auto found = files.find(kCarriedWeightsFile);
  if (found == files.end()) return tensors;
  const SafetensorsFile file(std::as_bytes(std::span(found->second)), found->first);
  for (const std::string& name : file.names()) tensors.push_back(file.tensor(name));
  return tensors;
}

std::vector<TokenizerFile> text_files(const Accessories& accessories) {
  std::vector<TokenizerFile> files = accessories.tokenizer;
  if (accessories.carried.contains(kGenerationFile))
    files.push_back({kGenerationFile, accessories.carried.at(kGenerationFile)});
  return files;
}

// `named` are written too, as they are.
void write_shard(const fs::path& path, const Shard& shard, const StoredWeights& weights, DType dtype,
                 std::vector<NamedTensor> named) {
  std::deque<std::vector<std::byte>> memory;
  for (const FileTensor& tensor : shard) {
    log::progress(fmt::format("writing {}", tensor.names.front()));
    std::vector<float> values =
        tensor.gather([&](const Part& part) { return values_or_zeros(weights, part); });
    round_to(dtype, values);
    if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
      throw InputError("{} has values too large for {}; choose another type", tensor.names.front(),
                       name_of(dtype));
    }
    encode(values, dtype, memory.emplace_back(bytes_of(tensor, dtype)).data());
    named.push_back({tensor.names.front(), dtype, tensor.shape(), memory.back()});
  }
  write_safetensors(path, named);
}

void check_is_new(const fs::path& folder) {
  std::error_code error;
  if (fs::exists(folder, error) && !(fs::is_directory(folder, error) && fs::is_empty(folder, error))) {
    throw InputError("{} exists and is not an empty folder; choose a new one", folder.string());
  }
}

// Leaves the folder of a failed export empty, so that the same command can be tried again.
void remove_quietly(const fs::path& folder, const std::vector<std::string>& names) {
  std::error_code ignored;
  for (const std::string& name : names) fs::remove(folder / name, ignored);
}

}  // namespace

std::vector<std::string> write_hub_folder(const fs::path& folder, const ModelSpec& model,
                                          const StoredWeights& weights, const Accessories& accessories,
                                          const ExportOptions& options) {
  check_is_new(folder);
  create_folder(folder);
  const DType dtype = options.dtype.value_or(weights.dtype());
  const std::vector<Shard> shards = into_shards(tensors_to_write(model), dtype, options.shard_bytes);
  std::vector<std::string> names;
  const auto write_text = [&](const std::string& name, const std::string& text) {
    write_file_atomically(folder / names.emplace_back(name), text);
  };
  try {
    Json weight_map;
    int64_t total_bytes = 0;
    for (const Shard& shard : shards) {
      const std::string name = shards.size() == 1 ? kWeightsFile
                                                  : fmt::format("model-{:05}-of-{:05}.safetensors",
                                                                names.size() + 1, shards.size());
      const std::vector<NamedTensor> carried =
          &shard == &shards.back() ? carried_tensors(accessories.carried) : std::vector<NamedTensor>{};
      write_shard(folder / names.emplace_back(name), shard, weights, dtype, carried);
      for (const NamedTensor& tensor : carried) {
        weight_map[tensor.name] = name;
        total_bytes += std::ssize(tensor.bytes);
      }
      for (const FileTensor& tensor : shard) {
        weight_map[tensor.names.front()] = name;
        total_bytes += bytes_of(tensor, dtype);
      }
    }
    if (shards.size() > 1) {
      write_text(
          kShardIndexFile,
          Json{{"metadata", {{"total_size", total_bytes}}}, {"weight_map", weight_map}}.dump(2) + '\n');
    }
    for (const auto& [name, bytes] : text_files(accessories)) write_text(name, bytes);
    write_text(kHubConfigFile, hub_config_text(model, accessories.special, dtype));
  } catch (...) {
    remove_quietly(folder, names);
    throw;
  }
  return names;
}

std::vector<std::string> write_adapter_folder(const fs::path& folder, const ModelSpec& model,
                                              const StoredWeights& weights, const Accessories& accessories,
                                              std::string base_name, const ExportOptions& options) {
  check_is_new(folder);
  create_folder(folder);
  std::vector<std::string> names;
  try {
    if (base_name.empty()) {
      base_name = fs::absolute(folder / kAdapterBaseFolder);
      for (const std::string& name : write_hub_folder(base_name, model, weights, accessories, options))
        names.push_back(fs::path(kAdapterBaseFolder) / name);
    }
    for (const auto& [name, bytes] : text_files(accessories))
      write_file_atomically(folder / names.emplace_back(name), bytes);
    if (model.has_labels()) names.emplace_back(kAdapterLabelsFile);
    names.insert(names.end(), {kAdapterWeightsFile, kAdapterConfigFile});
    write_peft_adapter(
        folder, model, [&](const Part& part) { return values_or_zeros(weights, part); }, base_name,
        options.dtype.value_or(DType::f32));
  } catch (...) {
    names.emplace_back(kAdapterBaseFolder);
    remove_quietly(folder, names);
    throw;
  }
  return names;
}

}  // namespace quaver
