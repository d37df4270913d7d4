#include "layers/models/model_spec.h"

namespace quaver {
namespace {

bool flag_at(const std::vector<bool>& cycle, int64_t index) { return cycle[index % std::ssize(cycle)]; }

}  // namespace

LayerPlan ModelSpec::layer_at(int64_t index) const {
  LayerPlan plan{.spec = layer, .window = flag_at(window_layers, index) ? window : 0};
  if (index == 0 && embedding_norm) plan.spec.attention_input_norm = false;
  if (positions == Positions::rotary && flag_at(rotary_layers, index))
    plan.rope = plan.window > 0 && window_rope_theta > 0 ? RopeSpec{.theta = window_rope_theta} : rope;
  return plan;
}

float ModelSpec::token_std() const {
  if (embedding_std > 0) return embedding_std;
  return tied && shrinks_tied_output ? 1 : layer.init_std;  // the shrinking suits a unit deviation
}

std::vector<bool> shortest_cycle(const std::vector<bool>& flags, int64_t layers) {
  for (std::vector<bool> cycle = {flags.front()};; cycle.push_back(flag_at(flags, std::ssize(cycle)))) {
    int64_t alike = 0;
    while (alike < layers && flag_at(cycle, alike) == flag_at(flags, alike)) ++alike;
    if (alike == layers) return cycle;
  }
}

}  // namespace quaver
