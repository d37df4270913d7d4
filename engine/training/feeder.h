#pragma once

#include <functional>
#include <map>
#include <optional>

#include "engine/config/config.h"
#include "engine/training/pass_cutter.h"
#include "fp8/scale_table.h"

namespace quaver {

// Cuts batches into passes and puts those on the device. Samples that may be short lie end to end, where the
// device has fast kernels for that; otherwise a pass is a micro-batch, as the batch has it.
class Feeder {
 public:
  // Takes the number of passes that this rank needs, and gives the number to run.
  using Agree = std::function<int64_t(int64_t)>;
  // Whether the arena has room for a pass of that size.
  using HasRoom = std::function<bool(const PassRows&)>;

  Feeder(Device& device, const Config& config, const BatchLayout& layout, int64_t micro_batch);

  bool is_flat(Phase phase) const { return phase == Phase::evaluate ? flat_evaluation_ : flat_training_; }
  // What keeps training on padded samples that would be faster flat, or nothing.
  const std::string& obstacle() const { return obstacle_; }

  // Unless the passes are flat, `batch` is a whole number of micro-batches. `has_room` is asked once of a
  // size.
  std::vector<PassPlan> cut(const Batch& batch, Phase phase, const Agree& agree, const HasRoom& has_room);
  // A batch with no target at all makes one flat pass of the largest size, so that a dry run on a blank batch
  // shows the worst. This sets another size.
  void size_blank_passes(const PassRows& rows) { blank_rows_ = rows; }

  DeviceBatch upload(Device& device, const Batch& batch, const PassPlan& plan) const;
  // The pass of a micro-batch, whatever it holds now.
  const DeviceBatch& padded() const { return padded_; }

 private:
  BatchLayout layout_;
  bool causal_;
  bool flat_training_ = false;
  bool flat_evaluation_ = false;
  std::string obstacle_;
  PassCutter cutter_;
  PassRows blank_rows_;
  std::map<PassRows, bool> room_;
  DeviceBatch padded_;
  std::optional<FlatBatch> flat_;
};

}  // namespace quaver
