#include "optim/adamw.h"

#include <algorithm>

namespace quaver {

void AdamWRule::allocate(Device& device, std::span<Trained> parameters) {
  const auto is_narrow = [&](const Trained& trained) { return narrow_moments_ && trained.parameter->scaled; };
  const int64_t count = std::ranges::count_if(parameters, is_narrow);
  const MetaTable metas = count > 0 ? MetaTable(device, 2 * count) : MetaTable{};
  int64_t index = 0;
  for (Trained& trained : parameters) {
    const auto moment = [&](DType narrow, float largest) -> ScalingTensor {
      const Tensor& master = trained.parameter->master;
      if (!is_narrow(trained)) return device.zeros(DType::f32, master.rows, master.cols);
      return {device.zeros(narrow, master.rows, master.cols), metas.at(index++, largest)};
    };
    trained.state = {{"first_moment", moment(DType::e4m3, fp8_max(DType::e4m3)), "first_bound"},
                     {"second_moment", moment(DType::f16, kLargestSecondMoment), "second_bound"}};
  }
}

void AdamWRule::apply(Device& device, std::span<const Trained> parameters, const Tensor& step_state) const {
  AdamW op{.state = step_state};
  for (const Trained& trained : parameters) {
    const Parameter& parameter = *trained.parameter;
    AdamRules rules = rules_;
    rules.weight_decay = trained.weight_decay;
    rules.rate = trained.rate;
    op.updates.push_back({.weight = parameter.master,
                          .grad = trained.gradient.view(),
                          .first_moment = trained.state[0].tensor.view(),
                          .second_moment = trained.state[1].tensor.view(),
                          .compute = parameter.written().target(),
                          .rules = rules,
                          .rounding_key = key_for(seed_, "rounding " + parameter.name),
                          .first_row = static_cast<int32_t>(parameter.kept_rows().first)});
  }
  device.run(op);
}

}  // namespace quaver
