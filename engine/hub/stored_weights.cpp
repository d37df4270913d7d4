#include "engine/hub/stored_weights.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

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
  if (fs::exists(folder.path / kWeightsFile)) return {folder.path / kWeightsFile};
  if (fs::exists(folder.path / kShardIndexFile)) return shards_of(folder.path / kShardIndexFile);
  const bool is_pickled = fs::exists(folder.path / "pytorch_model.bin") ||
                          fs::exists(folder.path / "pytorch_model.bin.index.json");
  throw InputError(
      "{} has no {} and no {}{}", folder.path.string(), kWeightsFile, kShardIndexFile,
      is_pickled ? "; to convert its PyTorch files, load them in transformers and call save_pretrained" : "");
}

std::vector<std::shared_ptr<const TensorFiles>> open_weights(const ModelFolder& folder) {
  if (folder.checkpoint) return {std::make_shared<TensorFiles>(*folder.checkpoint, kWeightsFile)};
  std::vector<std::shared_ptr<const TensorFiles>> opened;
  for (const fs::path& path : weight_files(folder)) opened.push_back(std::make_shared<TensorFiles>(path));
  return opened;
}

std::vector<float> block_of(const std::vector<float>& matrix, int64_t cols, const Block& block) {
  std::vector<float> values;
  for (int64_t row = block.first_row; row < block.first_row + block.rows; ++row) {
    const auto first = matrix.begin() + row * cols + block.first_col;
    values.insert(values.end(), first, first + block.cols);
  }
  return values;
}

// A checkpoint has our own names, and a buffer whole or in parts as fuse_qkv_params was then.
std::vector<FileTensor> checkpoint_tensors(const ModelSpec& model, const TensorFiles& file) {
  const Model declared(model, {}, {});
  std::vector<FileTensor> tensors;
  for (const Parameter& parameter : declared.parameters().all()) {
    const int64_t cols = parameter.is_vector() ? 0 : parameter.cols;
    if (file.contains(parameter.name)) {
      tensors.push_back({{parameter.name}, parameter.parts, cols});
    } else {
      for (const Part& part : parameter.parts) tensors.push_back({{part.name}, {part}, cols});
    }
  }
  return tensors;
}

// Where tying also scales the output, `transformers` 5 can save a head that is tied but not scaled.
bool is_tied_without_scaling(const ModelFolder& folder, const ModelSpec& model) {
  return !folder.checkpoint && !model.tied && model.shrinks_tied_output &&
         read_hub_config(folder.path)["tie_word_embeddings"].boolean_or(false);
}

}  // namespace

StoredWeights::Entries StoredWeights::list_entries(const ModelFolder& folder) const {
  Entries entries;
  for (const std::shared_ptr<const TensorFiles>& files : open_weights(folder)) {
    for (const std::string& name : files->names()) {
      const auto [first, is_new] =
          entries.try_emplace(canonical_hub_name(*family_, name), Entry{files, name});
      if (!is_new) {
        throw InputError("{}: {} repeats {} of {}", files->path(), name, first->second.name,
                         first->second.files->path());
      }
    }
  }
  return entries;
}

StoredWeights::StoredWeights(const ModelFolder& folder, ModelSpec model) : family_(&family_of(model)) {
  if (folder.adapter) adapter_ = read_peft_adapter(*folder.adapter, model);
  Entries entries = list_entries(folder);
  const auto is_adapter = [](const auto& entry) { return entry.first.ends_with(kLoraA); };
  if (!folder.checkpoint || std::ranges::none_of(entries, is_adapter)) model.lora = {};
  const std::vector<FileTensor> tensors =
      folder.checkpoint ? checkpoint_tensors(model, {*folder.checkpoint, kWeightsFile}) : hub_tensors(model);
  const std::string& embedding = tensors.front().names.front();
  const std::string& head = tensors.back().names.front();
  if (entries.contains(embedding) && !entries.contains(head) && is_tied_without_scaling(folder, model)) {
    log::warn("{}: the head starts as a copy of the embedding, and is trained apart from it",
              folder.path.string());
    entries.emplace(head, entries.at(embedding));
  }
  for (const FileTensor& tensor : tensors) place(tensor, entries, folder);
  if (!folder.checkpoint && is_multimodal(read_hub_config(folder.path)))
    log::warn("{}: only the text model is read; its vision tower is not trained, and is in no export",
              folder.path.string());
  for (const auto& [name, entry] : entries) {
    if (!is_unused_hub_tensor(*family_, name))
      throw InputError("{}: the model has no place for the tensor {:.200}", entry.files->path(), entry.name);
  }
}

void StoredWeights::place(const FileTensor& tensor, Entries& entries, const ModelFolder& folder) {
  std::vector<Entry> found;
  for (const std::string& name : tensor.names) {
    if (const auto node = entries.extract(canonical_hub_name(*family_, name))) found.push_back(node.mapped());
  }
  if (found.empty())
    throw InputError("{}: the tensor {} is missing", folder.path.string(), tensor.names.front());
  const Entry& entry = found.front();
  const StoredTensor stored = entry.files->tensor(entry.name);
  if (stored.shape != tensor.shape() || !is_wide(stored.dtype)) {
    throw InputError("{}: {} is {} [{}], and the model needs [{}] in fp32, bf16 or fp16", stored.path,
                     entry.name, name_of(stored.dtype), fmt::join(stored.shape, ", "),
                     fmt::join(tensor.shape(), ", "));
  }
  for (const Entry& copy : std::span(found).subspan(1)) {
    if (tensor.layout == HubModule::every_name) break;
    const StoredTensor other = copy.files->tensor(copy.name);
    if (!std::ranges::equal(other.pieces, stored.pieces, std::ranges::equal, &StoredTensor::Piece::bytes,
                            &StoredTensor::Piece::bytes)) {
      throw InputError("{}: {} differs from {}, to which the config ties it", other.path, copy.name,
                       entry.name);
    }
  }
  dtype_ = dtype_.value_or(stored.dtype) == stored.dtype ? stored.dtype : DType::f32;
  for (const Part& part : tensor.parts) places_.emplace(part.name, Place{entry, tensor, part});
}

std::vector<float> StoredWeights::read_block(const std::string& part, Block block) const {
  const Place& place = places_.at(part);
  const StoredTensor stored = place.entry.files->tensor(place.entry.name);
  const FileTensor& tensor = place.tensor;
  std::vector<float> values;
  if (tensor.is_reordered()) {
    for (int64_t row = block.first_row; row < block.first_row + block.rows; ++row) {
      std::ranges::copy(
          stored.read_floats({tensor.file_row(place.part, row), 1, block.first_col, block.cols}),
          std::back_inserter(values));
    }
  } else {
    block.first_row = tensor.file_row(place.part, block.first_row);
    values = tensor.is_transposed()
                 ? transposed(stored.read_floats({block.first_col, block.cols, block.first_row, block.rows}),
                              block.cols)
                 : stored.read_floats(block);
  }
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
    throw InputError("{}: {} has values that are not finite", stored.path, place.entry.name);
  }
  return values;
}

std::vector<float> StoredWeights::read(const Part& part) const {
  if (const auto found = adapter_.matrices.find(part.name); found != adapter_.matrices.end())
    return found->second;
  std::vector<float> values = read_block(
      part.name, {.rows = part.size, .cols = std::max<int64_t>(places_.at(part.name).tensor.cols, 1)});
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
      if (!parameter.master || !contains(part)) continue;
      const Piece piece = parameter.piece_of(part);
      const Block block{piece.first_row, piece.rows, piece.first_col, piece.cols};
      const auto pair = adapter_.matrices.find(part.name);
      device.write_floats(parameter.slice(parameter.master, part),
                          pair == adapter_.matrices.end() ? read_block(part.name, block)
                                                          : block_of(pair->second, parameter.cols, block));
      log::progress(fmt::format("loading weights: {} of {} tensors", ++loaded,
                                places_.size() + adapter_.matrices.size()));
    }
  }
}

}  // namespace quaver
