#include "engine/training/snapshot.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstddef>

#include "core/convert.h"
#include "core/error.h"
#include "engine/hub/stored_weights.h"

namespace quaver {
namespace {

constexpr const char* kOptimizerFile = "optimizer.safetensors";
constexpr const char* kScalesFile = "scales.safetensors";

// A tensor of a checkpoint, and where it lives on the device.
struct SavedTensor {
  std::string name;
  std::vector<int64_t> shape;
  Tensor tensor;
  bool sharded = false;  // no other rank has it
};
using SavedTensors = std::vector<SavedTensor>;

// What goes ahead of a tensor's bytes from its owner to the rank that saves.
struct SentTensor {
  DType dtype = DType::f32;
  int64_t dimensions = 0;
  std::array<int64_t, 2> shape{};
  int64_t bytes = 0;
};
constexpr const char* kShare = "the parts of a checkpoint";

void add_parts(SavedTensors& list, const Parameter& parameter, const Tensor& whole,
               const std::string& suffix = {}) {
  if (!parameter.home.here) return;
  for (const Part& part : parameter.named_tensors()) {
    list.push_back({part.name + suffix, parameter.shape_of(part), parameter.slice(whole, part),
                    parameter.home.owner != kEveryRank});
  }
}

// One 4-byte member of a struct on the device.
SavedTensor scalar(std::string name, const Tensor& holder, std::size_t offset, DType dtype,
                   bool sharded = false) {
  return {std::move(name), {}, {holder.data + offset, dtype, 1, 1, 1, holder.owner}, sharded};
}

SavedTensors weight_tensors(Learner& learner) {
  SavedTensors list;
  for (const Parameter& parameter : learner.model().parameters().all())
    add_parts(list, parameter, parameter.master);
  return list;
}

SavedTensors optimizer_tensors(const Optimizer& optimizer) {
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
    add_parts(list, *entry.parameter, entry.first_moment, ".first_moment");
    add_parts(list, *entry.parameter, entry.second_moment, ".second_moment");
    if (!entry.moment_scales) continue;
    const std::string& name = entry.parameter->name;
    const bool sharded = entry.parameter->home.owner != kEveryRank;
    list.push_back(scalar(name + ".first_bound", entry.moment_scales, offsetof(MomentScales, first_bound),
                          DType::f32, sharded));
    list.push_back(scalar(name + ".second_bound", entry.moment_scales, offsetof(MomentScales, second_bound),
                          DType::f32, sharded));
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
    list.push_back({name + ".amax_history", {scales.history().cols}, scales.history().row_range(id, 1)});
  }
  return list;
}

std::map<std::string, SavedTensors> saved_files(Learner& learner) {
  return {{kWeightsFile, weight_tensors(learner)},
          {kOptimizerFile, optimizer_tensors(*learner.optimizer())},
          {kScalesFile, scale_tensors(learner.model().scales())}};
}

void load(Device& device, const std::filesystem::path& path, const SavedTensors& wanted) {
  const SafetensorsFile file(path);
  for (const auto& [name, shape, tensor, sharded] : wanted) {
    const NamedTensor stored = file.tensor(name);
    if (stored.shape != shape ||
        (stored.dtype != tensor.dtype && !(is_wide(stored.dtype) && is_wide(tensor.dtype)))) {
      throw InputError("{}: {} is {} [{}], and the model needs {} [{}]", path.string(), name,
                       name_of(stored.dtype), fmt::join(stored.shape, ", "), name_of(tensor.dtype),
                       fmt::join(shape, ", "));
    }
    if (stored.dtype == tensor.dtype) {
      device.upload(tensor, stored.bytes.data());
    } else {
      std::vector<float> values(tensor.size());
      decode(stored.bytes.data(), stored.dtype, values);
      device.write_floats(tensor, values);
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
    for (const auto& [name, shape, tensor, sharded] : tensors) {
      learner.device().download(tensor, next);
      snapshot.tensor_files[file].push_back({name, tensor.dtype, shape, std::span(next, tensor.bytes())});
      next += tensor.bytes();
    }
  }
  const World& world = learner.world();
  for (int rank = 1; rank < world.size(); ++rank) {
    for (std::string file; !(file = world.receive_text(rank, kShare)).empty();) {
      std::string name = world.receive_text(rank, kShare);
      SentTensor sent;
      world.receive(std::as_writable_bytes(std::span(&sent, 1)), rank, kShare);
      world.receive(std::span(next, sent.bytes), rank, kShare);
      snapshot.tensor_files[file].push_back({std::move(name),
                                             sent.dtype,
                                             {sent.shape.begin(), sent.shape.begin() + sent.dimensions},
                                             std::span(next, sent.bytes)});
      next += sent.bytes;
    }
  }
  snapshot.plain_files[kConfigFile] = to_yaml(config);
  for (const TokenizerFile& file : tokenizer.files()) snapshot.plain_files[file.name] = file.bytes;
  return snapshot;
}

void send_snapshot_share(Learner& learner) {
  const World& world = learner.world();
  for (const auto& [file, tensors] : saved_files(learner)) {
    for (const auto& [name, shape, tensor, sharded] : tensors) {
      if (!sharded) continue;
      SentTensor sent{.dtype = tensor.dtype, .dimensions = std::ssize(shape), .bytes = tensor.bytes()};
      std::ranges::copy(shape, sent.shape.begin());
      world.send_text(file, 0, kShare);
      world.send_text(name, 0, kShare);
      world.send(std::as_bytes(std::span(&sent, 1)), 0, kShare);
      const std::vector<std::byte> bytes = learner.device().fetch<std::byte>(tensor);
      world.send(bytes, 0, kShare);
    }
  }
  world.send_text("", 0, kShare);
}

void load_weights(Learner& learner, const Checkpoint& checkpoint) {
  load(learner.device(), checkpoint.file(kWeightsFile), weight_tensors(learner));
  ScaleTable& scales = learner.model().scales();
  if (has_usable_scales(checkpoint, scales)) {
    load(learner.device(), checkpoint.file(kScalesFile), scale_tensors(scales));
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
  load(learner.device(), checkpoint.file(kOptimizerFile), optimizer_tensors(*learner.optimizer()));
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
