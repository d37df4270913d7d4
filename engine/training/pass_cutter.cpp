#include "engine/training/pass_cutter.h"

#include <algorithm>
#include <bit>

namespace quaver {

PassCutter::PassCutter(const BatchLayout& layout, int64_t micro_batch, bool picks_targets)
    : tile_(micro_batch * layout.sequence < kTile ? kFp8Multiple : kTile),
      head_can_read_all_(layout.predictions == 0) {
  const auto rows = [&](int64_t per_sample) { return round_up(micro_batch * per_sample, tile_); };
  const bool picks = layout.predictions > 0 || (picks_targets && layout.target_sequence == 0);
  largest_ = {rows(layout.sequence), rows(layout.target_sequence),
              picks ? rows(layout.targets_per_sample()) : 0};
}

// From one power of two to the next there are eight sizes, which leave 4% of a pass empty on average. The
// head is a small part of a pass, and has four.
int64_t PassCutter::size_for(Kind kind, int64_t rows) const {
  const int64_t sizes = kind == &PassRows::head ? 4 : 8;
  const auto octave = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(rows)));
  return std::min(round_up(std::max<int64_t>(rows, 1), std::max(octave / sizes, tile_)), largest_.*kind);
}

PassRows PassCutter::larger(const PassRows& rows) const {
  PassRows next;
  for (const Kind kind : kRowKinds) next.*kind = rows.*kind > 0 ? size_for(kind, rows.*kind + 1) : 0;
  return next == rows ? largest_ : next;
}

std::vector<PassPlan> PassCutter::fill(std::span<const PassRows> samples, const PassRows& limit) const {
  std::vector<PassPlan> passes(1);
  for (int64_t index = 0; index < std::ssize(samples); ++index) {
    const PassRows& sample = samples[index];
    const auto overflows = [&](Kind kind) {
      return limit.*kind > 0 && passes.back().rows.*kind + sample.*kind > limit.*kind;
    };
    if (std::ranges::any_of(kRowKinds, overflows)) passes.push_back({.first = index});
    ++passes.back().count;
    for (const Kind kind : kRowKinds) passes.back().rows.*kind += sample.*kind;
  }
  return passes;
}

int64_t PassCutter::fewest_passes(std::span<const PassRows> samples) const {
  return std::ssize(fill(samples, largest_));
}

std::vector<PassPlan> PassCutter::cut(std::span<const PassRows> samples, int64_t passes) const {
  // Each stack's limit is the smallest size that needs no further pass, so only the last pass is not full.
  PassRows limit = largest_;
  for (const Kind kind : {&PassRows::tokens, &PassRows::decoder}) {
    int64_t total = 0;
    int64_t longest = 0;
    for (const PassRows& sample : samples) {
      total += sample.*kind;
      longest = std::max(longest, sample.*kind);
    }
    int64_t& size = limit.*kind;
    size = size_for(kind, std::max(longest, ceil_div(total, passes)));
    while (size < largest_.*kind && std::ssize(fill(samples, limit)) > passes)
      size = size_for(kind, size + 1);
  }

  std::vector<PassPlan> plans = fill(samples, limit);
  plans.resize(std::max(passes, std::ssize(plans)));
  for (PassPlan& plan : plans) {
    for (const Kind kind : kRowKinds) plan.rows.*kind = size_for(kind, plan.rows.*kind);
    if (head_can_read_all_ && plan.rows.head >= plan.rows.tokens) plan.rows.head = 0;
  }
  return plans;
}

}  // namespace quaver
