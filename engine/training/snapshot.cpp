#include "engine/training/snapshot.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <iterator>

#include "core/convert.h"
#include "core/error.h"
#include "distributed/writers.h"
#include "engine/config/saved_model.h"
#include "engine/hub/stored_weights.h"
#include "engine/storage/frozen_files.h"
#include "engine/storage/tensor_files.h"

namespace quaver {
namespace {

constexpr const char* kOptimizerFile = "optimizer.safetensors";
constexpr const char* kScalesFile = "scales.safetensors";
constexpr const char* kAveragedSteps = "averaged_steps";

// A tensor of a checkpoint, and the block of it that this rank has on the device.
struct SavedTensor {
  std::string name;
  std::vector<int64_t> shape;  // of the whole tensor
  Tensor tensor;
  Block block;
  int writer = 0;  // the rank that saves that block
  bool frozen = false;
  bool on_host = false;  // the block is dense rows of a master in host memory instead
};
using SavedTensors = std::vector<SavedTensor>;

// `values` is shaped like the parameter's master.
void add_parts(SavedTensors& list, const Parameter& parameter, const Tensor& values,
               const std::string& suffix, int writer) {
  // The other ranks' pieces lie between this one's in a tensor that holds several parts.
  const bool interleaved = parameter.saved_whole && parameter.placement.split.along(Axis::outputs);
  for (const Part& named : parameter.named_tensors()) {
    for (const Part& part : interleaved ? parameter.parts : std::vector{named}) {
      const Piece piece = parameter.kept_piece(part);
      if (piece.rows == 0) continue;
      list.push_back({named.name + suffix,
                      parameter.shape_of(named),
                      parameter.kept_slice(values, part),
                      {part.first - named.first + piece.first_row, piece.rows, piece.first_col, piece.cols},
                      writer,
                      !parameter.trainable,
                      parameter.fp8_alone});
    }
  }
}

SavedTensor scalar(std::string name, const Tensor& number, int writer = 0) {
  return {std::move(name), {}, number, {}, writer};
}

// Any of a parameter's tensors: its payload by parts, and if it has a scale, the amax from which that
// follows.
void add_state(SavedTensors& list, const Parameter& parameter, const NamedState& state,
               const Writers& writers) {
  add_parts(list, parameter, state.tensor.payload(), state.name.empty() ? "" : "." + state.name,
            writers.of_values(parameter));
  if (const Tensor& amax = state.tensor.meta().fields().amax)
    list.push_back(scalar(parameter.name + "." + state.amax_name, amax, writers.of_summary(parameter)));
}

SavedTensors weight_tensors(const Learner& learner) {
  const ParameterStore& parameters = learner.model().parameters();
  const Writers writers(parameters, learner.mesh());
  SavedTensors list;
  for (const Parameter& parameter : parameters.all())
    add_state(list, parameter, {.tensor = parameter.fp8_alone ? parameter.host_master : parameter.master},
              writers);
  return list;
}

SavedTensors optimizer_tensors(const Learner& learner) {
  const Writers writers(learner.model().parameters(), learner.mesh());
  SavedTensors list;
  for (const auto& [name, number] : learner.optimizer()->control().carried())
    list.push_back(scalar(name, number));
  for (const Trained& trained : learner.optimizer()->trained()) {
    for (const NamedState& state : trained.state) add_state(list, *trained.parameter, state, writers);
  }
  return list;
}

SavedTensors average_tensors(const Learner& learner) {
  if (!learner.average()) return {};
  const Writers writers(learner.model().parameters(), learner.mesh());
  SavedTensors list = {scalar(kAveragedSteps, learner.average()->count())};
  for (const auto& [parameter, values] : learner.average()->means())
    add_state(list, *parameter, {"average", values}, writers);
  return list;
}

// Empty unless the scaling is delayed, since the other recipes have no state.
SavedTensors scale_tensors(const ScaleTable& scales) {
  SavedTensors list;
  for (int64_t id = 0; scales.delayed() && id < std::ssize(scales.names()); ++id) {
    const std::string& name = scales.names()[id];
    const ScalingMeta meta = scales.meta(id);
    list.push_back(scalar(name + ".scale", meta.fields().scale));
    list.push_back(scalar(name + ".scale_inv", meta.fields().scale_inv));
    list.push_back({name + ".amax_history",
                    {scales.history().cols},
                    scales.history().row_range(id, 1),
                    {.rows = scales.history().cols}});
  }
  return list;
}

// What this rank saves, by the name of the file.
std::map<std::string, SavedTensors> saved_files(const Learner& learner, bool frozen_apart) {
  const World& world = learner.world();
  const auto own = [&](const char* file) {
    return world.size() > 1 ? file_of_rank(file, world.rank()) : file;
  };
  std::map<std::string, SavedTensors> files = {{own(kWeightsFile), weight_tensors(learner)},
                                               {own(kOptimizerFile), optimizer_tensors(learner)},
                                               {kScalesFile, scale_tensors(learner.model().scales())}};
  std::ranges::move(average_tensors(learner), std::back_inserter(files[own(kOptimizerFile)]));
  if (frozen_apart) {
    SavedTensors& weights = files[own(kWeightsFile)];
    std::ranges::copy_if(weights, std::back_inserter(files[own(kFrozenFile)]), &SavedTensor::frozen);
    std::erase_if(weights, [](const SavedTensor& saved) { return saved.frozen; });
  }
  for (auto& [file, tensors] : files)
    std::erase_if(tensors, [&](const SavedTensor& saved) { return saved.writer != world.rank(); });
  return files;
}

NamedTensor as_written(const SavedTensor& saved, std::span<const std::byte> bytes) {
  const Block& block = saved.block;
  std::vector<int64_t> shape = {block.rows, block.cols};
  shape.resize(saved.shape.size());
  return {shape == saved.shape ? saved.name : piece_name(saved.name, block.first_row, block.first_col),
          saved.tensor.dtype, shape, bytes};
}

int64_t bytes_in(const SavedTensors& tensors) {
  int64_t bytes = 0;
  for (const SavedTensor& saved : tensors) bytes += saved.tensor.bytes();
  return bytes;
}

void keep_alive(Snapshot& snapshot, std::shared_ptr<const void> memory) {
  using Both = std::array<std::shared_ptr<const void>, 2>;
  snapshot.memory = std::make_shared<Both>(Both{snapshot.memory, std::move(memory)});
}

// Moves `next` past what it has used. A master on the host is frozen, and so needs no copy.
std::vector<NamedTensor> download_all(Snapshot& snapshot, Device& device, const SavedTensors& tensors,
                                      std::byte*& next) {
  std::vector<NamedTensor> copies;
  for (const SavedTensor& saved : tensors) {
    if (saved.on_host) {
      copies.push_back(as_written(saved, std::span(saved.tensor.data, saved.tensor.bytes())));
      keep_alive(snapshot, saved.tensor.owner);
      continue;
    }
    device.download(saved.tensor, next);
    copies.push_back(as_written(saved, std::span(next, saved.tensor.bytes())));
    next += saved.tensor.bytes();
  }
  return copies;
}

void add_frozen(Snapshot& snapshot, Device& device, const std::string& file, const SavedTensors& tensors,
                const std::filesystem::path& previous) {
  std::vector<NamedTensor> index;
  for (const SavedTensor& saved : tensors) index.push_back(as_written(saved, {}));
  snapshot.plain_files[index_name_of(file)] = format_frozen_index(index);
  if (const auto link = previous.empty() ? std::nullopt : find_linkable(previous, file, index))
    return snapshot.linked_files.push_back(*link);
  // Ordinary memory, since pinning it for one use would take longer than it saves.
  const std::shared_ptr<std::byte> memory = device.Device::host_buffer(bytes_in(tensors));
  std::byte* next = memory.get();
  snapshot.tensor_files[file] = download_all(snapshot, device, tensors, next);
  keep_alive(snapshot, memory);
}

void load(Device& device, const TensorFiles& files, const SavedTensors& wanted) {
  for (const auto& [name, shape, tensor, block, writer, frozen, on_host] : wanted) {
    const StoredTensor stored = files.tensor(name);
    if (stored.shape != shape ||
        (stored.dtype != tensor.dtype && !(is_wide(stored.dtype) && is_wide(tensor.dtype)))) {
      throw InputError("{}: {} is {} [{}], and the model needs {} [{}]", stored.path, name,
                       name_of(stored.dtype), fmt::join(stored.shape, ", "), name_of(tensor.dtype),
                       fmt::join(shape, ", "));
    }
    if (on_host) {
      encode(stored.read_floats(block), tensor.dtype, tensor.data);
    } else if (stored.dtype == tensor.dtype) {
      device.upload(tensor, stored.read(block).data());
    } else {
      device.write_floats(tensor, stored.read_floats(block));
    }
  }
}

// Scales saved under another recipe, or for other tensors, are of no use; new ones are measured.
bool has_usable_scales(const Checkpoint& checkpoint, const ScaleTable& scales) {
  if (!scales.delayed() || !checkpoint.contains(kScalesFile)) return false;
  const Recipe saved = config_of(checkpoint).fp8;
  if (saved.format != scales.recipe().format || saved.amax_history_len != scales.recipe().amax_history_len)
    return false;
  const SafetensorsFile file(checkpoint.file(kScalesFile));
  return std::all_of(scales.names().begin(), scales.names().end(),
                     [&](const std::string& name) { return file.contains(name + ".scale"); });
}

}  // namespace

int64_t snapshot_bytes(Learner& learner) {
  int64_t bytes = 0;
  for (const auto& [file, tensors] : saved_files(learner, false)) bytes += bytes_in(tensors);
  return bytes;
}

int64_t shared_bytes(Learner& learner, const Config& config) {
  for (const auto& [file, tensors] : saved_files(learner, config.model_from.has_value())) {
    if (is_frozen_file(file)) return bytes_in(tensors);
  }
  return 0;
}

Snapshot take_snapshot(Learner& learner, const Config& config, const Tokenizer& tokenizer,
                       const std::shared_ptr<std::byte>& memory, const std::filesystem::path& previous) {
  Snapshot snapshot{.step = learner.state().step, .memory = memory};
  std::byte* next = memory.get();
  for (const auto& [file, tensors] : saved_files(learner, config.model_from.has_value())) {
    if (tensors.empty()) continue;
    if (is_frozen_file(file)) {
      add_frozen(snapshot, learner.device(), file, tensors, previous);
    } else {
      snapshot.tensor_files[file] = download_all(snapshot, learner.device(), tensors, next);
    }
  }
  if (!learner.world().leads()) return snapshot;
  snapshot.plain_files[kConfigFile] = to_yaml(config);
  for (const TokenizerFile& file : tokenizer.files()) snapshot.plain_files[file.name] = file.bytes;
  return snapshot;
}

void load_weights(Learner& learner, const Checkpoint& checkpoint) {
  load(learner.device(), {checkpoint, kWeightsFile}, weight_tensors(learner));
  ScaleTable& scales = learner.model().scales();
  if (has_usable_scales(checkpoint, scales)) {
    load(learner.device(), {checkpoint, kScalesFile}, scale_tensors(scales));
    scales.set_primed();
  }
  learner.weights_changed();
}

void load_weights(Learner& learner, const ModelFolder& model, const ModelSpec& spec) {
  if (model.checkpoint) return load_weights(learner, *model.checkpoint);
  StoredWeights(model, spec).load_into(learner.device(), learner.model().parameters());
  learner.weights_changed();
}

void resume_from(Learner& learner, const Checkpoint& checkpoint) {
  load_weights(learner, checkpoint);
  const float first_loss_scale = learner.state().loss_scale;
  const TensorFiles files(checkpoint, kOptimizerFile);
  load(learner.device(), files, optimizer_tensors(learner));
  // A run may take up averaging when it resumes.
  if (files.contains(kAveragedSteps)) load(learner.device(), files, average_tensors(learner));
  StepState state = learner.state();
  // Only FP16 scales its loss, so a run that changes to or from it starts that afresh.
  if ((config_of(checkpoint).precision.dtype == DType::f16) != (learner.dtype() == DType::f16)) {
    state.loss_scale = first_loss_scale;
  }
  learner.restore_state(state);
}

Checkpoint find_checkpoint(const std::filesystem::path& path) {
  if (!std::filesystem::is_directory(path)) throw InputError("{}: no such folder", path.string());
  if (is_checkpoint(path)) return open_checkpoint(path, restore_frozen_file);
  if (std::optional<Checkpoint> newest = newest_checkpoint(path / "checkpoints", restore_frozen_file))
    return *newest;
  throw InputError("{} is neither a checkpoint nor a run folder that holds one", path.string());
}

}  // namespace quaver
