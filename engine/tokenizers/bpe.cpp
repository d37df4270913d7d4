#include <algorithm>

#include "engine/tokenizers/unicode.h"
#include "engine/tokenizers/word_model.h"

namespace quaver::tokenizers {
namespace {

// "a b", or ["a", "b"] if a token may hold a space.
std::pair<std::string, std::string> read_pair(const JsonValue& json) {
  if (json.is_string()) {
    const std::string& text = json.string();
    const std::size_t space = text.find(' ');
    if (space != std::string::npos) return {text.substr(0, space), text.substr(space + 1)};
  } else if (const std::vector<JsonValue> pair = json.elements(); pair.size() == 2) {
    return {pair[0].string(), pair[1].string()};
  }
  json.fail("expected a pair of tokens");
}

class Bpe final : public WordModel {
 public:
  explicit Bpe(const JsonValue& json)
      : prefix_(json["continuing_subword_prefix"].string_or("")),
        suffix_(json["end_of_word_suffix"].string_or("")),
        fuse_unknown_(json["fuse_unk"].boolean_or(false)),
        byte_fallback_(json["byte_fallback"].boolean_or(false)),
        whole_words_first_(json["ignore_merges"].boolean_or(false)) {
    if (json["dropout"].number_or(0) != 0) json["dropout"].fail("BPE dropout is not supported");
    vocabulary_ = Vocabulary::read(json["vocab"]);
    // Many files name an unknown token that they lack, and never need.
    if (const JsonValue unknown = json["unk_token"]) unknown_ = vocabulary_.find(unknown.string());
    std::int32_t rank = 0;
    for (const JsonValue& entry : json["merges"].elements()) {
      if (entry.is_string() && entry.string().starts_with("#version")) continue;
      const auto [left, right] = read_pair(entry);
      const std::int32_t left_id = vocabulary_.require(left, entry);
      const std::int32_t right_id = vocabulary_.require(right, entry);
      const std::string merged = left + right.substr(std::min(prefix_.size(), right.size()));
      merges_[key(left_id, right_id)] = {rank++, vocabulary_.require(merged, entry)};
    }
    splits_at_spaces_ = vocabulary_.find(kSpaceMarker) && !vocabulary_.has_token_across_words() &&
                        prefix_.empty() && suffix_.empty() && !whole_words_first_ && unknown_;
  }

  void encode(std::string_view word, std::vector<std::int32_t>& ids) const override {
    if (const auto whole = whole_words_first_ ? vocabulary_.find(word) : std::nullopt) {
      return ids.push_back(*whole);
    }
    std::vector<std::int32_t> symbols = spell(word);
    merge(symbols);
    std::ranges::copy_if(symbols, std::back_inserter(ids), [](std::int32_t id) { return id != kAbsorbed; });
  }

  bool splits_at_spaces() const override { return splits_at_spaces_; }

 private:
  static constexpr std::int32_t kAbsorbed = -1;

  struct Merge {
    std::int32_t rank, id;
  };
  static std::uint64_t key(std::int32_t left, std::int32_t right) {
    return std::uint64_t{static_cast<std::uint32_t>(left)} << 32 | static_cast<std::uint32_t>(right);
  }

  // The ids of the word's characters.
  std::vector<std::int32_t> spell(std::string_view word) const {
    std::vector<std::int32_t> symbols;
    symbols.reserve(word.size());
    std::string symbol;
    bool after_unknown = false;
    for_each_character(word, [&](char32_t, std::string_view character) {
      symbol.assign(character.begin() == word.begin() ? "" : prefix_).append(character);
      if (character.end() == word.end()) symbol += suffix_;
      const std::optional<std::int32_t> id = vocabulary_.find(symbol);
      if (id) symbols.push_back(*id);
      const bool known = id || (byte_fallback_ && vocabulary_.append_fallback_bytes(symbol, symbols));
      if (!known && unknown_ && !(fuse_unknown_ && after_unknown)) symbols.push_back(*unknown_);
      after_unknown = !known;
    });
    return symbols;
  }

  // Merges the pair of lowest rank, leftmost first, until none is left. The result takes the left place and
  // the right one is marked as absorbed. A heap and a linked list make a long word cost n log n.
  void merge(std::vector<std::int32_t>& symbols) const {
    struct Links {
      std::size_t previous, next;  // symbols.size() or more at the ends
    };
    using Candidate = std::pair<std::int32_t, std::size_t>;  // rank, place of the left symbol
    const std::size_t count = symbols.size();
    std::vector<Links> links(count);
    std::vector<Candidate> heap;
    heap.reserve(count);

    const auto merge_at = [&](std::size_t left) -> const Merge* {
      if (left >= count || links[left].next >= count) return nullptr;
      const auto found = merges_.find(key(symbols[left], symbols[links[left].next]));
      return found == merges_.end() ? nullptr : &found->second;
    };
    const auto propose = [&](std::size_t left) {
      if (const Merge* found = merge_at(left)) {
        heap.emplace_back(found->rank, left);
        std::ranges::push_heap(heap, std::greater{});
      }
    };

    for (std::size_t place = 0; place < count; ++place) {
      links[place] = {place == 0 ? count : place - 1, place + 1};
      propose(place);
    }
    while (!heap.empty()) {
      std::ranges::pop_heap(heap, std::greater{});
      const auto [rank, left] = heap.back();
      heap.pop_back();
      const Merge* found = merge_at(left);
      if (found == nullptr || found->rank != rank) continue;  // one of the two has changed since
      const std::size_t right = links[left].next;
      symbols[left] = found->id;
      symbols[right] = kAbsorbed;
      links[left].next = links[right].next;
      if (links[left].next < count) links[links[left].next].previous = left;
      propose(links[left].previous);
      propose(left);
    }
  }

  std::string prefix_, suffix_;
  bool fuse_unknown_, byte_fallback_, whole_words_first_;
  bool splits_at_spaces_ = false;
  std::optional<std::int32_t> unknown_;
  std::unordered_map<std::uint64_t, Merge> merges_;
};

}  // namespace

std::unique_ptr<WordModel> read_bpe(const JsonValue& model) { return std::make_unique<Bpe>(model); }

}  // namespace quaver::tokenizers
