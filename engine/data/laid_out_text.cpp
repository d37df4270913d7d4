#include "engine/data/laid_out_text.h"

#include <algorithm>

#include "engine/data/token_view.h"

namespace quaver::data {
namespace {

// Finds the tokens at places of a text, by comparing its ids with those of what comes before the place.
class TokenFinder {
 public:
  TokenFinder(const Tokenizer& tokenizer, std::string_view text)
      : tokenizer_(tokenizer),
        text_(text),
        may_cut_(text.find(Tokenizer::kEscape) == std::string_view::npos) {
    tokenizer.encode_escaped(text, ids_);
  }

  const std::vector<int32_t>& ids() const { return ids_; }

  struct Place {
    std::size_t whole_tokens;  // of the text, before the place
    bool is_inside_token;
  };

  // Where the ids of the text part from those of its first `bytes` followed by `other`.
  Place find(std::size_t bytes, std::string_view other = {}) {
    if (bytes == text_.size() && other.empty()) return {ids_.size(), false};
    skip_towards(bytes);
    std::vector<int32_t> lead;
    tokenizer_.encode_escaped(std::string(text_.substr(skipped_, bytes - skipped_)).append(other), lead);
    const auto shared = static_cast<std::size_t>(
        std::ranges::mismatch(std::span(ids_).subspan(skipped_ids_), lead).in2 - lead.begin());
    if (shared == lead.size()) return {skipped_ids_ + shared, false};
    // What follows a place can also split the text before it otherwise, as GPT-2 does two line ends.
    const std::size_t first = shared - std::size_t{shared > 0};
    const std::string rest = tokenizer_.decode(std::span(lead).subspan(first));
    const auto ours = std::span(ids_).subspan(skipped_ids_ + first);
    Place place{skipped_ids_ + shared, true};
    constexpr std::size_t kMostResplit = 16;
    for (std::size_t count = shared - first + 1; count <= std::min(ours.size(), kMostResplit); ++count) {
      const std::string passed = tokenizer_.decode(ours.first(count));
      if (!rest.starts_with(passed)) break;
      place = {skipped_ids_ + first + count, passed != rest};
      if (!place.is_inside_token) break;
    }
    return place;
  }

 private:
  // Without this, a long chat would be encoded again for each of its answers.
  void skip_towards(std::size_t bytes) {
    constexpr std::size_t kNear = 400;
    if (bytes < skipped_) skipped_ = skipped_ids_ = 0;
    if (!may_cut_ || bytes - skipped_ < 4 * kNear) return;
    const std::optional<TextCut> cut = tokenizer_.find_cut(text_.substr(0, bytes), bytes - kNear);
    if (!cut) return;
    std::vector<int32_t> passed;
    tokenizer_.encode(text_.substr(skipped_, cut->end - skipped_), passed);
    if (std::ranges::mismatch(std::span(ids_).subspan(skipped_ids_), passed).in2 != passed.end()) return;
    skipped_ = cut->resume;
    skipped_ids_ += passed.size();
  }

  const Tokenizer& tokenizer_;
  std::string_view text_;
  bool may_cut_;
  std::vector<int32_t> ids_;
  std::size_t skipped_ = 0, skipped_ids_ = 0;
};

}  // namespace

void append_ids(std::span<const int32_t> ids, bool is_prompt, std::vector<uint32_t>& tokens) {
  const auto added = tokens.insert(tokens.end(), ids.begin(), ids.end());
  if (is_prompt) std::for_each(added, tokens.end(), [](uint32_t& token) { token |= kPromptBit; });
}

void encode_joined(const Tokenizer& tokenizer, const LaidOutText& example, std::vector<uint32_t>& tokens) {
  TokenFinder finder(tokenizer, example.text);
  const std::size_t first = tokens.size();
  append_ids(finder.ids(), true, tokens);
  for (const LaidOutText::Answer& answer : example.answers) {
    if (!answer.is_trained || answer.begin >= answer.end) continue;
    const std::size_t begin = finder.find(answer.begin, answer.rest_of_prompt).whole_tokens;
    const auto [whole, is_inside] = finder.find(answer.end);
    const std::size_t end = std::min(whole + std::size_t{is_inside}, finder.ids().size());
    for (std::size_t i = begin; i < end; ++i) tokens[first + i] &= ~kPromptBit;
  }
}

void encode_apart(const Tokenizer& tokenizer, const LaidOutText& example, std::vector<uint32_t>& tokens) {
  std::size_t done = 0;
  const auto encode_to = [&](std::size_t end, bool is_prompt) {
    std::vector<int32_t> ids;
    if (end <= done) return;
    tokenizer.encode_escaped(std::string_view(example.text).substr(done, end - done), ids);
    append_ids(ids, is_prompt, tokens);
    done = end;
  };
  for (const LaidOutText::Answer& answer : example.answers) {
    encode_to(answer.begin, true);
    encode_to(answer.end, !answer.is_trained);
  }
  encode_to(example.text.size(), true);
}

}  // namespace quaver::data
