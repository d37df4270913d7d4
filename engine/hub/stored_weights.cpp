#include "engine/hub/stored_weights.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "core/convert.h"
#include "core/log.h"
#include "engine/hub/hub_config.h"
#include "engine/io/file.h"
#include "layers/lora.h"
#include "layers/models/model.h"

namespace quaver {
namespace {

namespace fs = std::filesystem;

std::set<fs::path> shards_of(const fs::path& index_path) {
  constexpr int64_t kMostIndexBytes = 64 << 20;
  const JsonValue index = JsonValue::parse(read_whole_file(index_path, kMostIndexBytes), index_path.string());
  std::set<fs::path> shards;
  index["weight_map"].for_each_member([&](const std::string&, const JsonValue& file) {
    const std::string& name = file.string();
    if (!name.ends_with(".safetensors") || name.find_first_of(std::string("/\0", 2)) != std::string::npos) {
      file.fail(fmt::format("{:.200} is not the name of a safetensors file in this folder", file.dump()));
    }
    shards.insert(index_path.parent_path() / name);
  });
  return shards;
}

std::set<fs::path> weight_files(const ModelFolder& folder) {
  if (folder.checkpoint) return {folder.checkpoint->file(kWeightsFile)};
  if (fs::exists(folder.path / kWeightsFile)) return {folder.path / kWeightsFile};
  if (fs::exists(folder.path / kShardIndexFile)) return shards_of(folder.path / kShardIndexFile);
  const bool is_pickled = fs::exists(folder.path / "pytorch_model.bin") ||
                          fs::exists(folder.path / "pytorch_model.bin.index.json");
  throw InputError(
      "{} has no {} and no {}{}", folder.path.string(), kWeightsFile, kShardIndexFile,
      is_pickled ? "; to convert its PyTorch files, load them in transformers and call save_pretrained" : "");
}

// A checkpoint has our own names, and a buffer whole or in parts as fuse_qkv_params was then.
std::vector<FileTensor> checkpoint_tensors(const ModelSpec& model, const SafetensorsFile& file) {
  const Model declared(model, {}, {});
  std::vector<FileTensor> tensors;
  for (const Parameter& parameter : declared.parameters().all()) {
    const int64_t cols = parameter.is_vector ? 0 : parameter.cols;
    if (file.contains(parameter.name)) {
      tensors.push_back({{parameter.name}, parameter.parts, cols});
    } else {
      for (const Part& part : parameter.parts) tensors.push_back({{part.name}, {part}, cols});
    }
  }
  return tensors;
}

// `transformers` 5 can save a T5 v1.1 whose head is its embedding, yet whose output is not scaled.
bool is_tied_without_scaling(const ModelFolder& folder, const ModelSpec& model) {
  return !folder.checkpoint && !model.tied &&
         read_hub_config(folder.path)["tie_word_embeddings"].boolean_or(false);
}

}  // namespace

StoredWeights::Entries StoredWeights::list_entries(const ModelFolder& folder) {
  Entries entries;
  for (const fs::path& path : weight_files(folder)) {
    const SafetensorsFile file(path);
    for (const std::string& name : file.names()) {
      const auto [first, is_new] = entries.try_emplace(canonical_hub_name(name), Entry{file, path, name});
      if (!is_new) {
        throw InputError("{}: {} repeats {} of {}", path.string(), name, first->second.name,
                         first->second.path);
      }
    }
  }
  return entries;
}

StoredWeights::StoredWeights(const ModelFolder& folder, ModelSpec model) {
  if (folder.adapter) adapter_ = read_peft_adapter(*folder.adapter, model);
  Entries entries = list_entries(folder);
  const auto is_adapter = [](const auto& entry) { return entry.first.ends_with(kLoraA); };
  if (!folder.checkpoint || std::ranges::none_of(entries, is_adapter)) model.lora = {};
  if (entries.contains("shared.weight") && !entries.contains("lm_head.weight") &&
      is_tied_without_scaling(folder, model)) {
    log::warn("{}: the head starts as a copy of the embedding, and is trained apart from it",
              folder.path.string());
    entries.emplace("lm_head.weight", entries.at("shared.weight"));
  }
  // An untied BERT reads the decoder's own bias, and leaves this one at zero.
  if (!model.tied && entries.contains("cls.predictions.decoder.bias")) entries.erase("cls.predictions.bias");

  const std::vector<FileTensor> tensors =
      folder.checkpoint ? checkpoint_tensors(model, SafetensorsFile(folder.checkpoint->file(kWeightsFile)))
                        : hub_tensors(model);
  for (const FileTensor& tensor : tensors) place(tensor, entries, folder);
  for (const auto& [name, entry] : entries) {
    if (!is_unused_hub_tensor(name))
      throw InputError("{}: the model has no place for the tensor {:.200}", entry.path, entry.name);
  }
}

void StoredWeights::place(const FileTensor& tensor, Entries& entries, const ModelFolder& folder) {
  std::vector<Entry> found;
  for (const std::string& name : tensor.names) {
    if (const auto node = entries.extract(canonical_hub_name(name))) found.push_back(node.mapped());
  }
  if (found.empty())
    throw InputError("{}: the tensor {} is missing", folder.path.string(), tensor.names.front());
  const Entry& entry = found.front();
  const NamedTensor stored = entry.file.tensor(entry.name);
  if (stored.shape != tensor.shape() || !is_wide(stored.dtype)) {
    throw InputError("{}: {} is {} [{}], and the model needs [{}] in fp32, bf16 or fp16", entry.path,
                     entry.name, name_of(stored.dtype), fmt::join(stored.shape, ", "),
                     fmt::join(tensor.shape(), ", "));
  }
  for (const Entry& copy : std::span(found).subspan(1)) {
    if (!std::ranges::equal(copy.file.tensor(copy.name).bytes, stored.bytes)) {
      throw InputError("{}: {} differs from {}, to which the config ties it", copy.path, copy.name,
                       entry.name);
    }
  }
  dtype_ = dtype_.value_or(stored.dtype) == stored.dtype ? stored.dtype : DType::f32;
  for (const Part& part : tensor.parts) {
    places_.emplace(part.name, Place{entry, tensor.transposed, part.first - tensor.parts.front().first});
  }
}

std::vector<float> StoredWeights::read(const Part& part) const {
  if (const auto found = adapter_.matrices.find(part.name); found != adapter_.matrices.end())
    return found->second;
  const auto& [entry, is_transposed, first] = places_.at(part.name);
  const NamedTensor stored = entry.file.tensor(entry.name);
  const int64_t width = size_of(stored.dtype);
  const int64_t cols = std::ssize(stored.bytes) / width / (is_transposed ? stored.shape[1] : stored.shape[0]);
  std::vector<float> values(part.size * cols);
  if (is_transposed) {
    for (int64_t col = 0; col < cols; ++col) {
      decode(&stored.bytes[(col * stored.shape[1] + first) * width], stored.dtype,
             std::span(values).subspan(col * part.size, part.size));
    }
    values = transposed(values, cols);
  } else {
    decode(&stored.bytes[first * cols * width], stored.dtype, values);
  }
  entry.file.release_pages();
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
    throw InputError("{}: {} has values that are not finite", entry.path, entry.name);
  }
  if (part.name.ends_with(".weight") && merged_.adapts(part.name)) {
    const std::string projection = projection_of(part.name);
    add_low_rank(values, read({projection + kLoraA, merged_.rank}), read({projection + kLoraB, part.size}),
                 merged_.rank, merged_.scale());
  }
  return values;
}

void StoredWeights::load_into(Device& device, const ParameterStore& parameters) const {
  int64_t loaded = 0;
  for (const Parameter& parameter : parameters.all()) {
    for (const Part& part : parameter.parts) {
      if (!parameter.home.here || !contains(part)) continue;
      device.write_floats(parameter.slice(parameter.master, part), read(part));
      log::progress(fmt::format("loading weights: {} of {} tensors", ++loaded,
                                places_.size() + adapter_.matrices.size()));
    }
  }
}

}  // namespace quaver
