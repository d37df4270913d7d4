#include <algorithm>

#include "engine/data/tasks/tasks.h"

namespace quaver::data {
namespace {

// Each token predicts the next.
class NextToken final : public Objective {
 public:
  explicit NextToken(int64_t sequence) : sequence_(sequence) {}

  int64_t window() const override { return sequence_ + 1; }
  int64_t overlap() const override { return 1; }

  void fill_from_text(const Passage& passage, uint64_t /*key*/, const Row& row) const override {
    fill_from_prompts(passage, row);
  }

  void fill_from_prompts(const Passage& passage, const Row& row) const override {
    const int64_t length = std::min(passage.size() - 1, sequence_);
    const bool is_isolated = !row.segments.empty();
    const uint8_t never_predicted = is_isolated ? kContext | kStartsDocument : kContext;
    for (int64_t i = 0; i < length; ++i) {
      row.tokens[i] = passage.ids[i];
      if ((passage.marks[i + 1] & never_predicted) == 0) row.targets[i] = passage.ids[i + 1];
    }
    set_length(row, length);
    for (int64_t i = 1; is_isolated && i < sequence_; ++i) {
      const bool starts = i < length ? (passage.marks[i] & (kStartsDocument | kDelimiter)) != 0 : i == length;
      row.segments[i] = row.segments[i - 1] + int32_t{starts};
      row.positions[i] = starts ? 0 : row.positions[i - 1] + 1;
    }
  }

 private:
  int64_t sequence_;
};

}  // namespace

std::unique_ptr<Objective> make_next_token(const Config& config) {
  return std::make_unique<NextToken>(config.data.sequence);
}

}  // namespace quaver::data
