#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/training/memory_plan.h"

// Settings with which a model fits its devices.
namespace quaver {

struct Layout {
  Config config;
  MemoryPlan plan;
  std::vector<std::string>
      settings;  // "section.key=value": the micro-batch, and what differs from the given config
};

// The ZeRO level, split and recompute that cost the least time and fit, with the largest micro-batch that
// does. The optimizer level changes the rounding, so it rises above the config's only if nothing else will
// do.
std::optional<Layout> recommend_layout(const Config& given, const BatchLayout& layout,
                                       const MemoryLimit& limit, const World& world = {});

// Why a plan does not fit, and the settings that would.
std::string explain_shortage(const Config& config, const BatchLayout& layout, Purpose purpose,
                             const MemoryLimit& limit, const MemoryPlan& plan, const World& world = {});

std::string_view name_of(Recompute recompute);

}  // namespace quaver
