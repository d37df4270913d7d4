#pragma once

#include <span>
#include <string>
#include <vector>

#include "fp8/operand.h"
#include "fp8/recipe.h"
#include "fp8/scaling_meta.h"

namespace quaver {

enum class Phase : uint8_t {
  train,
  calibrate,  // a training pass whose scales are measured, and stay as the first delayed scales
  measure,    // a training pass that measures scales of its own; the delayed ones only hear of the amaxes
  evaluate,   // no dropout, no backward pass, and no change to any scale
};

enum class TensorRole : uint8_t { input, weight, grad };

// Replaces the recipe's rules for delayed scaling. They run on the host, so each update then waits
// for the device and cannot be recorded.
struct ScaleHooks {
  // The amax to scale for, from the window of the last amaxes; the newest comes first.
  std::function<float(std::span<const float> window)> amax;
  // The next scale, for a finite, positive amax.
  std::function<float(float amax, float scale, float fp8_max)> scale;

  explicit operator bool() const { return amax || scale; }
};

// The scales and amax histories of all FP8 tensors of a model, on the device. Scales are fixed within
// an optimizer step, and updated once after it from the largest amax of its micro-batches.
class ScaleTable {
 public:
  using Id = int64_t;

  explicit ScaleTable(const Recipe& recipe, ScaleHooks hooks = {})
      : recipe_(recipe), hooks_(std::move(hooks)) {}

  // Call it for every tensor before `allocate`.
  Id track(const std::string& linear, TensorRole role);
  void allocate(Device& device);

  CastPlan plan(Id id, Phase phase) const;
  // Locked to the tensor's slot, and for reading or saving: only `update` follows the recipe's rules.
  ScalingMeta meta(Id id) const;
  // For a weight that never changes, and so needs no history.
  CastPlan frozen_weight_plan() const;

  // Ends a step. `state` is the StepState after FinishStep.
  void update(Device& device, const Tensor& state) const;

  // Whether the delayed scales come from real data. Until then, evaluation measures its own.
  bool primed() const { return primed_; }
  void set_primed(bool primed = true) { primed_ = primed; }

  const Recipe& recipe() const { return recipe_; }
  bool delayed() const { return recipe_.scaling == Scaling::delayed && !names_.empty(); }
  void set_hooks(ScaleHooks hooks) { hooks_ = std::move(hooks); }
  bool has_hooks() const { return static_cast<bool>(hooks_); }
  const std::vector<std::string>& names() const { return names_; }  // "layers.0.mlp.up.input"
  const Tensor& slots() const { return slots_; }                    // absent if nothing is tracked
  const Tensor& history() const { return history_; }                // absent unless delayed

 private:
  DType dtype_of(TensorRole role) const;
  void update_with_hooks(Device& device, const UpdateScales& op) const;

  Recipe recipe_;
  ScaleHooks hooks_;
  std::vector<std::string> names_;
  std::vector<TensorRole> roles_;
  Tensor slots_;
  Tensor largest_;
  Tensor history_;
  bool primed_ = false;
};

}  // namespace quaver
