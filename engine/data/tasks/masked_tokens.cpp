#include <algorithm>

#include "core/error.h"
#include "engine/data/tasks/draws.h"
#include "engine/data/tasks/tasks.h"

namespace quaver::data {
namespace {

// [CLS] A [SEP] B [SEP], where of the chosen tokens 80% become [MASK], 10% a random token and 10%
// stay. With fewer than two token types there is no B.
class MaskedTokens final : public Objective {
 public:
  MaskedTokens(const Config& config, const Tokenizer& tokenizer)
      : sequence_(config.data.sequence),
        rate_(config.data.mask_rate),
        has_pairs_(config.model.token_types >= 2),
        vocab_(tokenizer.vocab_size()),
        cls_(required(tokenizer.special().cls, "[CLS]", config)),
        sep_(required(tokenizer.special().sep, "[SEP]", config)),
        mask_(required(tokenizer.special().mask, "[MASK]", config)) {}

  int64_t window() const override { return sequence_ - (has_pairs_ ? 3 : 2); }

  void fill_from_text(const Passage& passage, uint64_t key, const Row& row) const override {
    Draws draws(key);
    const int64_t size = size_without(sep_, passage, window());
    const int64_t second = has_pairs_ && size > 1 ? 1 + draws.below(size - 1) : size;
    std::vector<int32_t> candidates;
    int32_t length = 0;
    const auto append = [&](int32_t id, bool is_second) {
      row.token_types[length] = int32_t{is_second};
      row.tokens[length++] = id;
    };
    append(cls_, false);
    for (int64_t i = 0; i < size; ++i) {
      if (i == second) append(sep_, false);
      if (!passage.is_context(i) && passage.ids[i] != sep_ && passage.ids[i] != cls_)
        candidates.push_back(length);
      append(passage.ids[i], i >= second);
    }
    append(sep_, second < size);
    set_length(row, length);

    const int64_t wanted = std::max<int64_t>(share_of(std::ssize(candidates), rate_), 1);
    draws.choose(candidates, std::min({wanted, std::ssize(candidates), std::ssize(row.predicted)}));
    for (std::size_t i = 0; i < candidates.size(); ++i) {
      int32_t& token = row.tokens[candidates[i]];
      row.predicted[i] = candidates[i];
      row.targets[i] = token;
      const int64_t tenth = draws.below(10);
      if (tenth < 8) token = mask_;
      if (tenth == 8) token = static_cast<int32_t>(draws.below(vocab_));
    }
  }

  void fill_from_prompts(const Passage& /*passage*/, const Row& /*row*/) const override {
    throw Error("a masked model has no use for prompts");
  }

 private:
  int64_t sequence_;
  double rate_;
  bool has_pairs_;
  int64_t vocab_;
  int32_t cls_, sep_, mask_;
};

}  // namespace

std::unique_ptr<Objective> make_masked_tokens(const Config& config, const Tokenizer& tokenizer) {
  return std::make_unique<MaskedTokens>(config, tokenizer);
}

}  // namespace quaver::data
