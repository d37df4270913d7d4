#include "engine/tokenizers/stages.h"

#include "core/error.h"

namespace quaver::tokenizers {

std::vector<JsonValue> steps_of(const JsonValue& stage, std::string_view key) {
  constexpr std::size_t kMaxSteps = 16;
  if (!stage) return {};
  if (stage["type"].string() != "Sequence") return {stage};
  std::vector<JsonValue> steps;
  for (const JsonValue& element : stage[key].elements()) {
    for (JsonValue& step : steps_of(element, key)) steps.push_back(std::move(step));
    if (steps.size() > kMaxSteps) stage.fail(fmt::format("more than the limit of {} steps", kMaxSteps));
  }
  return steps;
}

void check_growth(std::size_t before, std::size_t after, const std::string& place) {
  constexpr std::size_t kMaxFactor = 64;  // NFKC, the most that real tokenizers do, stays under 12
  if (after > kMaxFactor * (before + 16)) {
    throw InputError("{}: makes a text more than {} times as long", place, kMaxFactor);
  }
}

void refuse_type(const JsonValue& stage) { stage.fail("type " + stage["type"].dump() + " is not supported"); }

}  // namespace quaver::tokenizers
