#include "fp8/scale_table.h"

#include <algorithm>
#include <array>

#include "core/error.h"

namespace quaver {

ScaleTable::Id ScaleTable::track(const std::string& linear, TensorRole role) {
  constexpr std::array kSuffixes = {".input", ".weight", ".grad"};
  names_.push_back(linear + kSuffixes[static_cast<std::size_t>(role)]);
  roles_.push_back(role);
  return std::ssize(names_) - 1;
}

DType ScaleTable::dtype_of(TensorRole role) const {
  return role == TensorRole::grad && recipe_.format == Fp8Format::hybrid ? DType::e5m2 : DType::e4m3;
}

void ScaleTable::allocate(Device& device) {
  const int64_t count = std::ssize(names_);
  if (count == 0) return;
  slots_ = device.allocate(DType::u8, count, sizeof(ScaleSlot));
  device.upload(slots_, std::vector<ScaleSlot>(count).data());
  std::vector<float> largest(count);
  for (int64_t id = 0; id < count; ++id) largest[id] = fp8_max(dtype_of(roles_[id]));
  largest_ = device.allocate(DType::f32, 1, count);
  device.upload(largest_, largest.data());
  if (delayed()) history_ = device.zeros(DType::f32, count, recipe_.amax_history_len);
}

CastPlan ScaleTable::plan(Id id, Phase phase) const {
  const TensorRole role = roles_[id];
  const Tensor slot = slots_.row_range(id, 1);
  CastPlan plan{.dtype = dtype_of(role), .measured = true, .rule = recipe_.scale_rule};
  if (delayed() && phase != Phase::measure && (phase != Phase::evaluate || primed_)) {
    plan.measured = phase == Phase::calibrate;
    plan.slot = slot;
    plan.record_amax = phase != Phase::evaluate;
    plan.margin = recipe_.margin;
    return plan;
  }
  if (recipe_.scaling == Scaling::blockwise) {
    plan.layout = role == TensorRole::weight ? ScaleLayout::tiles : ScaleLayout::strips;
  }
  if (role == TensorRole::weight && plan.layout == ScaleLayout::tensor) {
    plan.slot = slot;  // a weight is cast once a step, just after `update` has cleared the amax
  } else if (phase != Phase::evaluate) {
    plan.watcher = slot;
  }
  return plan;
}

ScalingMeta ScaleTable::meta(Id id) const {
  return ScalingMeta::locked_to(fields_of(slots_.row_range(id, 1)), fp8_max(dtype_of(roles_[id])));
}

CastPlan ScaleTable::frozen_weight_plan() const {
  const bool blockwise = recipe_.scaling == Scaling::blockwise;
  return {.layout = blockwise ? ScaleLayout::tiles : ScaleLayout::tensor, .measured = true};
}

void ScaleTable::update(Device& device, const Tensor& state) const {
  if (!slots_) return;
  const UpdateScales op{slots_,         largest_,          history_,
                        state,          recipe_.amax_rule, recipe_.scale_rule,
                        recipe_.margin, recipe_.interval};
  if (hooks_ && delayed()) return update_with_hooks(device, op);
  device.run(op);
}

// The op keeps the history as usual, and the hooks then overrule the scales that it chose.
void ScaleTable::update_with_hooks(Device& device, const UpdateScales& op) const {
  const std::vector<ScaleSlot> before = device.fetch<ScaleSlot>(slots_);
  std::vector<float> windows = device.fetch<float>(history_);
  device.run(op);
  const StepState state = device.fetch<StepState>(op.state)[0];
  if (state.skipped != 0 || state.updates % op.interval != 0) return;

  std::vector<ScaleSlot> slots = device.fetch<ScaleSlot>(slots_);
  for (std::size_t id = 0; id < slots.size(); ++id) {
    if (before[id].amax == 0) continue;
    const std::span window = std::span(windows).subspan(id * history_.cols, history_.cols);
    window[0] = before[id].amax;
    std::reverse(window.begin() + 1, window.end());
    const float amax =
        hooks_.amax ? hooks_.amax(window) : choose_amax(window.data(), history_.cols, op.amax_rule);
    const float largest = fp8_max(dtype_of(roles_[id]));
    float scale = before[id].scale;
    if (usable_amax(amax)) {
      scale = hooks_.scale ? hooks_.scale(amax, scale, largest)
                           : scale_for(amax, largest, op.scale_rule, op.margin);
    }
    if (!(scale >= FLT_MIN && scale <= FLT_MAX))
      throw Error("the scale hook gave {} for {}", scale, names_[id]);
    set_scale(slots[id], scale);
  }
  device.upload(slots_, slots.data());
}

}  // namespace quaver
