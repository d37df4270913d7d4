#include "core/error.h"
#include "engine/tokenizers/byte_trie.h"
#include "engine/tokenizers/unicode.h"
#include "engine/tokenizers/word_model.h"

namespace quaver::tokenizers {
namespace {

class Unigram final : public WordModel {
 public:
  explicit Unigram(const JsonValue& json)
      : byte_fallback_(json["byte_fallback"].boolean_or(false)), place_(json.place()) {
    constexpr double kUnknownPenalty = 10;
    const std::vector<JsonValue> entries = json["vocab"].elements();
    if (entries.empty() || std::ssize(entries) > Vocabulary::kMaxSize) {
      json["vocab"].fail(fmt::format("expected from 1 to {} pieces", Vocabulary::kMaxSize));
    }
    for (const JsonValue& entry : entries) {
      const std::vector<JsonValue> pair = entry.elements();
      if (pair.size() != 2) entry.fail("expected [piece, score]");
      const auto id = static_cast<std::int32_t>(scores_.size());
      Vocabulary::check_token(pair[0].string(), entry);
      vocabulary_.add(pair[0].string(), id);
      pieces_.insert(pair[0].string(), id);
      scores_.push_back(pair[1].number());
    }
    unknown_score_ = std::ranges::min(scores_) - kUnknownPenalty;
    if (const JsonValue id = json["unk_id"])
      unknown_ = static_cast<std::int32_t>(id.integer(0, std::ssize(scores_) - 1));
  }

  void encode(std::string_view word, std::vector<std::int32_t>& ids) const override {
    const std::vector<Path> best = best_paths(word);
    std::vector<std::string_view> reversed;
    for (std::size_t end = word.size(); end > 0;) {
      std::size_t start = best[end].start;
      while (best[end].id == unknown_ && start > 0 && best[start].id == unknown_) start = best[start].start;
      reversed.push_back(word.substr(start, end - start));
      end = start;
    }
    std::for_each(reversed.rbegin(), reversed.rend(), [&](const auto& piece) { append_ids(piece, ids); });
  }

 private:
  static constexpr std::int32_t kNoId = -1;

  // The best segmentation of a prefix of the word, and its last piece.
  struct Path {
    double score = 0;
    std::size_t start = 0;
    std::int32_t id = kNoId;
    bool reached = false;
  };

  // Viterbi's algorithm; indexed by the length of the prefix. Of equal paths, the first found stays.
  std::vector<Path> best_paths(std::string_view word) const {
    std::vector<Path> best(word.size() + 1);
    for (std::size_t start = 0; start < word.size();) {
      const auto extend = [&](std::size_t size, std::int32_t id, double score) {
        const double total = best[start].score + score;
        Path& path = best[start + size];
        if (!path.reached || total > path.score) path = {total, start, id, true};
      };
      const std::size_t character_size = character_at(word, start).size;
      bool character_known = false;
      pieces_.for_each_prefix(word.substr(start), [&](ByteTrie::Prefix piece) {
        extend(piece.size, piece.value, scores_[static_cast<std::size_t>(piece.value)]);
        character_known = character_known || piece.size == character_size;
      });
      if (!character_known) extend(character_size, unknown_, unknown_score_);
      start += character_size;
    }
    return best;
  }

  void append_ids(std::string_view piece, std::vector<std::int32_t>& ids) const {
    if (const std::optional<std::int32_t> id = vocabulary_.find(piece)) return ids.push_back(*id);
    if (byte_fallback_ && vocabulary_.append_fallback_bytes(piece, ids)) return;
    if (unknown_ == kNoId) {
      throw InputError("{}: no piece covers \"{:.40}\", and there is no unk_id", place_, piece);
    }
    ids.push_back(unknown_);
  }

  bool byte_fallback_;
  std::string place_;
  ByteTrie pieces_;
  std::vector<double> scores_;  // log probabilities, by id
  std::int32_t unknown_ = kNoId;
  double unknown_score_ = 0;
};

}  // namespace

std::unique_ptr<WordModel> read_unigram(const JsonValue& model) { return std::make_unique<Unigram>(model); }

}  // namespace quaver::tokenizers
