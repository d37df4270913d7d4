#include "engine/hub/stored_weights.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <set>

#include "core/log.h"
#include "engine/hub/carried_files.h"
#include "engine/hub/hub_config.h"
#include "engine/io/file.h"
#include "layers/lora.h"
#include "layers/models/model.h"
#include "params/host_master.h"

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
  std::vector<std::shared_ptr<const TensorFiles>> opened;
  if (const std::optional<Checkpoint>& saved = folder.checkpoint) {
    opened.push_back(std::make_shared<TensorFiles>(*saved, kWeightsFile));
    if (saved->contains(kCarriedWeightsFile))
      opened.push_back(std::make_shared<TensorFiles>(saved->file(kCarriedWeightsFile)));
    return opened;
  }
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
      // A masked model's checkpoint may carry its source's.
      if (parameter.name.starts_with("head.pooler."))
        tensors.back().names.push_back(hub_name_of_part(model, parameter.name));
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

std::string carried_weights(const ModelFolder& folder, const Family& family) {
  std::deque<std::vector<std::byte>> memory;
  std::vector<NamedTensor> tensors;
  for (const std::shared_ptr<const TensorFiles>& files : open_weights(folder)) {
    for (const std::string& name : files->names()) {
      const auto module = std::ranges::find_if(family.carried, [&](const std::string& carried) {
        return canonical_hub_name(family, carried) == projection_of(canonical_hub_name(family, name));
      });
      if (module == family.carried.end()) continue;
      const StoredTensor stored = files->tensor(name);
      memory.emplace_back(stored.pieces.front().bytes.begin(), stored.pieces.front().bytes.end());
      tensors.push_back({*module + name.substr(name.rfind('.')), stored.dtype, stored.shape, memory.back()});
    }
  }
  return tensors.empty() ? "" : safetensors_bytes(tensors);
}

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

StoredWeights::StoredWeights(const ModelFolder& folder, ModelSpec model, const NewParts& fresh)
    : family_(&family_of(model)), fresh_(fresh) {
  if (fresh.stored_vocab > 0) model.vocab = fresh.stored_vocab;
  if (folder.adapter)
    adapter_ = read_peft_adapter(*folder.adapter, model_of_hub_config(read_hub_config(folder.path)));
  if (fresh.head)
    std::erase_if(adapter_.matrices, [](const auto& entry) { return is_classifier(entry.first); });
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
  for (const FileTensor& tensor : tensors) place(tensor, entries, folder, fresh.head && model.has_labels());
  if (!folder.checkpoint && is_multimodal(read_hub_config(folder.path)))
    log::warn("{}: only the text model is read; its vision tower is not trained, and is in no export",
              folder.path.string());
  check_all_placed(entries, model);
}

void StoredWeights::check_all_placed(const Entries& left, const ModelSpec& model) const {
  for (const auto& [name, entry] : left) {
    const bool is_other_head = (fresh_.head || model.has_labels()) && is_head_tensor(model, name);
    if (!is_other_head && !is_unused_hub_tensor(*family_, name))
      throw InputError("{}: the model has no place for the tensor {:.200}", entry.files->path(), entry.name);
  }
}

void StoredWeights::place(const FileTensor& tensor, Entries& entries, const ModelFolder& folder,
                          bool may_be_new) {
  std::vector<Entry> found;
  for (const std::string& name : tensor.names) {
    if (const auto node = entries.extract(canonical_hub_name(*family_, name))) found.push_back(node.mapped());
  }
  const std::string& first_part = tensor.parts.front().name;
  if (adapter_.matrices.contains(first_part)) return;
  if (may_be_new && (is_classifier(first_part) || (found.empty() && first_part.starts_with("head.")))) {
    if (first_part.ends_with(".weight")) new_modules_.push_back(projection_of(first_part));
    return;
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
  if (const auto factor = factors_.find(part.name); factor != factors_.end()) {
    for (float& value : values) value *= factor->second;
  }
  return values;
}

std::vector<float> StoredWeights::read_grown(const Part& part, int64_t cols) const {
  std::vector<float> values = read({part.name, fresh_.stored_vocab});
  std::vector<double> mean(cols);
  for (int64_t i = 0; i < fresh_.first_token * cols; ++i) mean[i % cols] += values[i];
  for (double& sum : mean) sum /= static_cast<double>(fresh_.first_token);
  values.resize(part.size * cols);
  for (int64_t i = fresh_.first_token * cols; i < fresh_.last_token * cols; ++i)
    values[i] = static_cast<float>(mean[i % cols]);
  return values;
}

void StoredWeights::load_into(Device& device, const ParameterStore& parameters) const {
  int64_t loaded = 0;
  const auto fill = [&](const Parameter& parameter, const Tensor& master) {
    for (const Part& part : parameter.parts) {
      const Piece piece = parameter.kept_piece(part);
      if (piece.rows == 0 || !contains(part)) continue;
      const Block block{piece.first_row, piece.rows, piece.first_col, piece.cols};
      const auto pair = adapter_.matrices.find(part.name);
      const auto values = [&] {
        if (fresh_.last_token > 0 && has_token_rows(part.name))
          return block_of(read_grown(part, parameter.cols), parameter.cols, block);
        return pair == adapter_.matrices.end() ? read_block(part.name, block)
                                               : block_of(pair->second, parameter.cols, block);
      };
      device.write_floats(parameter.kept_slice(master, part), values());
      log::progress(fmt::format("loading weights: {} of {} tensors", ++loaded,
                                places_.size() + adapter_.matrices.size()));
    }
  };
  for (const Parameter& parameter : parameters.all())
    change_master(device, parameter, [&](const Tensor& master) { fill(parameter, master); });
}

}  // namespace quaver
