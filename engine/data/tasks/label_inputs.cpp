#include "engine/data/tasks/label_inputs.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "engine/data/tasks/tasks.h"
#include "engine/hub/hub_config.h"

namespace quaver::data {
namespace {

using Tokens = std::vector<int32_t>;

void extend(Tokens& ids, const Tokens& more) { ids.insert(ids.end(), more.begin(), more.end()); }

struct PairLayout {
  Tokens between;
  bool second_has_type = true;  // token type 1
};

// That of a tokenizer.json, if its template says.
std::optional<PairLayout> stated_pair_layout(const Tokenizer& tokenizer, const Tokens& closing) {
  const std::span<const TokenizerFile> files = tokenizer.files();
  if (files.empty() || files.front().name != "tokenizer.json") return std::nullopt;
  const JsonValue whole = JsonValue::parse(files.front().bytes, files.front().name)["post_processor"];
  for (const JsonValue& step : whole["processors"] ? whole["processors"].elements() : std::vector{whole}) {
    if (step["type"].string_or("") == "RobertaProcessing")
      return PairLayout{Tokens(2, closing.back()), false};
    if (!step["pair"]) continue;
    PairLayout layout;
    int texts = 0;
    for (const JsonValue& item : step["pair"].elements()) {
      texts += int{item.has("Sequence")};
      if (item.has("Sequence")) layout.second_has_type = item["Sequence"]["type_id"].number_or(0) != 0;
      if (texts != 1 || item.has("Sequence")) continue;
      for (const JsonValue& id :
           step["special_tokens"][item["SpecialToken"]["id"].string()]["ids"].elements())
        layout.between.push_back(static_cast<int32_t>(id.integer(0, tokenizer.vocab_size() - 1)));
    }
    return layout;
  }
  return std::nullopt;
}

// A byte-level tokenizer keeps the space before a word in its first token, and adds none itself.
bool joins_words(const Tokenizer& tokenizer) {
  Tokens ids;
  for (const char* word : {"a", "b"}) tokenizer.encode(word, ids);
  return tokenizer.decode(ids) == "ab";
}

// The longer text gives way first, and of two equal ones the first.
void cut_pair(Tokens& first, Tokens& second, std::size_t room) {
  const bool first_is_longer = first.size() > second.size();
  Tokens& shorter = first_is_longer ? second : first;
  Tokens& longer = first_is_longer ? first : second;
  shorter.resize(std::min(shorter.size(), room / 2));
  longer.resize(std::min(longer.size(), room - shorter.size()));
}

}  // namespace

LabelInputs::LabelInputs(const Config& config, const Tokenizer& tokenizer)
    : tokenizer_(tokenizer),
      sequence_(config.data.sequence),
      vocab_(config.model.vocab),
      reads_last_(config.model.task == Task::next_token),
      escapes_(config.data.special_tokens == SpecialTokenUse::text),
      spaces_words_(joins_words(tokenizer)),
      before_(tokenizer.opening().begin(), tokenizer.opening().end()) {
  const Tokens around = tokenizer.encode_with_template("");
  after_.assign(around.begin() + std::ssize(before_), around.end());
  PairLayout pairs =
      stated_pair_layout(tokenizer, after_).value_or(PairLayout{after_.empty() ? before_ : after_});
  between_ = std::move(pairs.between);
  has_types_ = pairs.second_has_type && config.model.token_types >= 2;
  if (room(false) < 1)
    throw InputError("data.sequence is {}, which the tokenizer's start and end tokens fill", sequence_);
}

int64_t LabelInputs::room(bool is_pair) const {
  return sequence_ - std::ssize(before_) - std::ssize(after_) - (is_pair ? std::ssize(between_) : 0);
}

Tokens LabelInputs::encoded(std::string text) const {
  if (escapes_) tokenizer_.escape_controls(text);
  Tokens ids;
  tokenizer_.encode_escaped(text, ids);
  if (!ids.empty()) require_known(std::ranges::max(ids), vocab_);
  return ids;
}

LabelInput LabelInputs::of_text(std::string text, const std::optional<std::string>& pair) const {
  Tokens first = encoded(std::move(text));
  Tokens second = pair ? encoded(*pair) : Tokens{};
  const int64_t most = room(pair.has_value());
  if (pair && most < 2) throw InputError("data.sequence is {}, too short for a pair of texts", sequence_);
  LabelInput input{.ids = before_, .is_cut = std::ssize(first) + std::ssize(second) > most};
  cut_pair(first, second, most);
  extend(input.ids, first);
  extend(input.ids, pair ? between_ : after_);
  input.second = std::ssize(input.ids);
  extend(input.ids, second);
  if (pair) extend(input.ids, after_);
  return input;
}

LabelInput LabelInputs::of_words(const std::vector<std::string>& words) const {
  LabelInput input{.ids = before_};
  const int64_t end = std::ssize(before_) + room(false);
  for (const std::string& word : words) {
    const Tokens own = word.empty() ? Tokens{} : encoded(spaces_words_ && word[0] != ' ' ? ' ' + word : word);
    const int64_t start = std::ssize(input.ids);
    input.word_starts.push_back(own.empty() || start >= end ? -1 : static_cast<int32_t>(start));
    extend(input.ids, own);
  }
  input.is_cut = std::ssize(input.ids) > end;
  if (input.is_cut) input.ids.resize(end);
  extend(input.ids, after_);
  input.second = std::ssize(input.ids);
  return input;
}

void LabelInputs::place(const LabelInput& input, const Row& row) const {
  const int64_t length = std::ssize(input.ids);
  std::ranges::copy(input.ids, row.tokens.begin());
  set_length(row, length);
  if (row.predicted.empty()) return;
  if (has_types_) std::fill(row.token_types.begin() + input.second, row.token_types.begin() + length, 1);
  if (!row.spans.empty()) row.spans[0] = static_cast<int32_t>(length);
  if (!reads_last_) return;
  int64_t last = length - 1;
  while (last > 0 && input.ids[last] == padding_of(tokenizer_.special())) --last;
  row.predicted[0] = static_cast<int32_t>(last);
}

}  // namespace quaver::data
