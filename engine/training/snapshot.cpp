#include "engine/training/snapshot.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstddef>

#include "core/error.h"
#include "engine/hub/stored_weights.h"
#include "engine/storage/tensor_files.h"

namespace quaver {
namespace {

constexpr const char* kOptimizerFile = "optimizer.safetensors";
constexpr const char* kScalesFile = "scales.safetensors";

// A tensor of a checkpoint, and the block of it that this rank has on the device.
struct SavedTensor {
  std::string name;
  std::vector<int64_t> shape;  // of the whole tensor
  Tensor tensor;
  Block block;
  int writer = 0;  // the rank that saves that block
};
using SavedTensors = std::vector<SavedTensor>;

// Of the ranks that hold the same values of a parameter, one saves them. They take turns by size.
class Writers {
 public:
  explicit Writers(const Learner& learner) {
    const Mesh& mesh = learner.mesh();
    std::vector<int64_t> data_loads(mesh.data.size());
    std::vector<int64_t> tensor_loads(mesh.tensor.size());
    for (const Parameter& parameter : learner.model().parameters().all()) {
      const auto least_loaded = [&](std::vector<int64_t>& loads) {
        const auto least = std::ranges::min_element(loads);
        *least += parameter.element_count();
        return static_cast<int>(least - loads.begin());
      };
      const int owner = parameter.home.owner == kEveryRank ? least_loaded(data_loads) : parameter.home.owner;
      const int group = owner * mesh.tensor.size();
      const int of_whole = group + (parameter.split ? 0 : least_loaded(tensor_loads));
      ranks_[&parameter] = {parameter.split ? group + mesh.tensor.rank() : of_whole, of_whole};
    }
  }

  int of_values(const Parameter& parameter) const { return ranks_.at(&parameter).first; }
  // Of what describes all of its pieces, like a scale.
  int of_summary(const Parameter& parameter) const { return ranks_.at(&parameter).second; }

 private:
  std::map<const Parameter*, std::pair<int, int>> ranks_;
};

// `values` is shaped like the parameter.
void add_parts(SavedTensors& list, const Parameter& parameter, const Tensor& values, const Writers& writers,
               const std::string& suffix = {}) {
  if (!parameter.home.here) return;
  const int64_t row_pieces = parameter.split.count(Axis::outputs);
  const int64_t cols = parameter.is_vector ? 1 : parameter.cols;
  for (const Part& named : parameter.named_tensors()) {
    std::vector<int64_t> shape = {named.size * row_pieces};
    if (!parameter.is_vector) shape.push_back(cols * parameter.split.count(Axis::inputs));
    // The other ranks' pieces lie between this one's in a tensor that holds several parts.
    for (const Part& part : parameter.saved_whole&& row_pieces > 1 ? parameter.parts : std::vector{named}) {
      const int64_t first_row = (part.first - named.first) * row_pieces + parameter.first_output(part);
      list.push_back({named.name + suffix,
                      shape,
                      parameter.slice(values, part),
                      {first_row, part.size, parameter.first_input(), cols},
                      writers.of_values(parameter)});
    }
  }
}

// One 4-byte member of a struct on the device.
SavedTensor scalar(std::string name, const Tensor& holder, std::size_t offset, DType dtype, int writer = 0) {
  return {std::move(name), {}, {holder.data + offset, dtype, 1, 1, 1, holder.owner}, {}, writer};
}

SavedTensors weight_tensors(const Learner& learner) {
  const Writers writers(learner);
  SavedTensors list;
  for (const Parameter& parameter : learner.model().parameters().all())
    add_parts(list, parameter, parameter.master, writers);
  return list;
}

SavedTensors optimizer_tensors(const Learner& learner) {
  const Writers writers(learner);
  const Optimizer& optimizer = *learner.optimizer();
  const Tensor& state = optimizer.state();
  SavedTensors list = {
      scalar("step", state, offsetof(StepState, step), DType::i32),
      scalar("updates", state, offsetof(StepState, updates), DType::i32),
      scalar("skipped_in_a_row", state, offsetof(StepState, skipped_in_a_row), DType::i32),
      scalar("steps_at_loss_scale", state, offsetof(StepState, steps_at_loss_scale), DType::i32),
      scalar("loss_scale", state, offsetof(StepState, loss_scale), DType::f32),
      scalar("usual_loss", state, offsetof(StepState, usual_loss), DType::f32),
      scalar("usual_grad_norm", state, offsetof(StepState, usual_grad_norm), DType::f32),
  };
  for (const Optimizer::Entry& entry : optimizer.entries()) {
    add_parts(list, *entry.parameter, entry.first_moment, writers, ".first_moment");
    add_parts(list, *entry.parameter, entry.second_moment, writers, ".second_moment");
    if (!entry.moment_scales) continue;
    const std::string& name = entry.parameter->name;
    const int writer = writers.of_summary(*entry.parameter);
    list.push_back(scalar(name + ".first_bound", entry.moment_scales, offsetof(MomentScales, first_bound),
                          DType::f32, writer));
    list.push_back(scalar(name + ".second_bound", entry.moment_scales, offsetof(MomentScales, second_bound),
                          DType::f32, writer));
  }
  return list;
}

// Empty unless the scaling is delayed, since the other recipes have no state.
SavedTensors scale_tensors(const ScaleTable& scales) {
  SavedTensors list;
  for (int64_t id = 0; scales.delayed() && id < std::ssize(scales.names()); ++id) {
    const std::string& name = scales.names()[id];
    const Tensor slot = scales.slots().row_range(id, 1);
    list.push_back(scalar(name + ".scale", slot, offsetof(ScaleSlot, scale), DType::f32));
    list.push_back(scalar(name + ".scale_inv", slot, offsetof(ScaleSlot, scale_inv), DType::f32));
    list.push_back({name + ".amax_history",
                    {scales.history().cols},
                    scales.history().row_range(id, 1),
                    {.rows = scales.history().cols}});
  }
  return list;
}

// What this rank saves, by the name of the file.
std::map<std::string, SavedTensors> saved_files(const Learner& learner) {
  const World& world = learner.world();
  const auto own = [&](const char* file) {
    return world.size() > 1 ? file_of_rank(file, world.rank()) : file;
  };
  std::map<std::string, SavedTensors> files = {{own(kWeightsFile), weight_tensors(learner)},
                                               {own(kOptimizerFile), optimizer_tensors(learner)},
                                               {kScalesFile, scale_tensors(learner.model().scales())}};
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

void load(Device& device, const TensorFiles& files, const SavedTensors& wanted) {
  for (const auto& [name, shape, tensor, block, writer] : wanted) {
    const StoredTensor stored = files.tensor(name);
    if (stored.shape != shape ||
        (stored.dtype != tensor.dtype && !(is_wide(stored.dtype) && is_wide(tensor.dtype)))) {
      throw InputError("{}: {} is {} [{}], and the model needs {} [{}]", stored.path, name,
                       name_of(stored.dtype), fmt::join(stored.shape, ", "), name_of(tensor.dtype),
                       fmt::join(shape, ", "));
    }
    if (stored.dtype == tensor.dtype) {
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
  for (const auto& [file, tensors] : saved_files(learner)) {
    for (const SavedTensor& saved : tensors) bytes += saved.tensor.bytes();
  }
  return bytes;
}

Snapshot take_snapshot(Learner& learner, const Config& config, const Tokenizer& tokenizer,
                       const std::shared_ptr<std::byte>& memory) {
  Snapshot snapshot{.step = learner.state().step, .memory = memory};
  std::byte* next = memory.get();
  for (const auto& [file, tensors] : saved_files(learner)) {
    for (const SavedTensor& saved : tensors) {
      learner.device().download(saved.tensor, next);
      snapshot.tensor_files[file].push_back(as_written(saved, std::span(next, saved.tensor.bytes())));
      next += saved.tensor.bytes();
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
  load(learner.device(), {checkpoint, kOptimizerFile}, optimizer_tensors(learner));
  StepState state = learner.state();
  // Only FP16 scales its loss, so a run that changes to or from it starts that afresh.
  if ((config_of(checkpoint).precision.dtype == DType::f16) != (learner.dtype() == DType::f16)) {
    state.loss_scale = first_loss_scale;
  }
  learner.restore_state(state);
}

Checkpoint find_checkpoint(const std::filesystem::path& path) {
  if (!std::filesystem::is_directory(path)) throw InputError("{}: no such folder", path.string());
  if (is_checkpoint(path)) return open_checkpoint(path);
  if (std::optional<Checkpoint> newest = newest_checkpoint(path / "checkpoints")) return *newest;
  throw InputError("{} is neither a checkpoint nor a run folder that holds one", path.string());
}

}  // namespace quaver
