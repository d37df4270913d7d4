#include "tools/cli/plan_ranks.h"

#include <fmt/ranges.h>

#include "core/error.h"
#include "core/units.h"
#include "engine/training/device_fit.h"
#include "engine/training/rank_schedules.h"

namespace quaver::cli {
namespace {

constexpr int kMostCheckedRanks = 512;

}  // namespace

RankFindings::RankFindings(const Config& config, const BatchLayout& layout, const MemoryLimit& limit,
                           const MemoryPlan& plan, const World& world)
    : ranks_(world.size()), sought_layout_(ranks_ > 1 || plan.peak_bytes() > limit.bytes) {
  if (sought_layout_) layout_ = recommend_layout(config, layout, limit, world);
  if (ranks_ == 1 || ranks_ > kMostCheckedRanks) return;
  const auto schedules = record_schedules(config, layout, plan.micro_batch,
                                          device_options(config, limit.gpu, limit.card), ranks_);
  if (const std::optional<std::string> mismatch = find_mismatch(schedules))
    throw Error("the ranks' collectives do not agree, which is a fault in Quaver: {}", *mismatch);
  checked_ops_ = std::ssize(*schedules.front());
}

void RankFindings::print() const {
  if (checked_ops_) {
    fmt::print("collectives   agree on all {} ranks, in {} ops\n", ranks_, *checked_ops_);
  } else if (ranks_ > 1) {
    fmt::print("collectives   are not checked on more than {} ranks\n", kMostCheckedRanks);
  }
  if (!layout_) return fmt::print("{}", sought_layout_ ? "recommended   no layout fits\n" : "");
  const Config& config = layout_->config;
  const std::string sharing =
      ranks_ > 1
          ? fmt::format("ZeRO {}, {}, ", sharding_level(config),
                        config.parallel.tensor > 1 ? fmt::format("split among {}", config.parallel.tensor)
                                                   : "no split")
          : "";
  fmt::print("recommended   {}O{}, recompute {}, micro-batch {}: {}\n", sharing,
             static_cast<int>(config.optimizer.level), name_of(config.train.recompute),
             layout_->plan.micro_batch, format_bytes(layout_->plan.peak_bytes()));
  fmt::print("  --set {}\n", fmt::join(layout_->settings, " --set "));
}

JsonObject RankFindings::schedule_json() const {
  return checked_ops_ ? JsonObject{{"ranks", ranks_}, {"ops", *checked_ops_}, {"agree", true}} : JsonObject();
}

JsonObject RankFindings::layout_json() const {
  if (!layout_) return {};
  const Config& config = layout_->config;
  return {{"zero", sharding_level(config)},
          {"tensor", config.parallel.tensor},
          {"optimizer_level", fmt::format("O{}", static_cast<int>(config.optimizer.level))},
          {"recompute", name_of(config.train.recompute)},
          {"micro_batch", layout_->plan.micro_batch},
          {"peak_bytes", layout_->plan.peak_bytes()},
          {"settings", layout_->settings}};
}

}  // namespace quaver::cli
