#pragma once

#include "engine/training/layout_advice.h"
#include "tools/cli/output.h"

// What `plan` says of the ranks together: whether their collectives agree, and how to lay a model out on
// them.
namespace quaver::cli {

class RankFindings {
 public:
  // Throws Error, which names the rank and the op, if the ranks' collectives do not agree.
  RankFindings(const Config& config, const BatchLayout& layout, const MemoryLimit& limit,
               const MemoryPlan& plan, const World& world);

  void print() const;
  JsonObject schedule_json() const;
  JsonObject layout_json() const;

 private:
  int ranks_;
  std::optional<int64_t> checked_ops_;  // of the first rank
  bool sought_layout_;
  std::optional<Layout> layout_;
};

}  // namespace quaver::cli
