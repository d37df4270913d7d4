#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace quaver {
class JsonValue;
}

namespace quaver::tokenizers {

// A regular expression of a tokenizer.json, written for Oniguruma and run by PCRE2. Copies share the
// compiled code, and any number of threads may search at once.
class Pattern {
 public:
  // `place` begins the messages of errors.
  Pattern(std::string_view expression, std::string place);
  // {"Regex": "..."} or {"String": "..."}.
  static Pattern read(const JsonValue& json);

  // Calls `visit(part, is_match)` for consecutive parts that cover `text`. Only a match may be empty.
  template <typename Visit>
  void for_each_part(std::string_view text, Visit visit) const {
    std::size_t covered = 0;
    bool after_match = false;
    while (const std::optional<Match> match = find(text, covered, after_match)) {
      if (match->start > covered) visit(text.substr(covered, match->start - covered), false);
      visit(text.substr(match->start, match->end - match->start), true);
      covered = match->end;
      after_match = true;
    }
    if (covered < text.size()) visit(text.substr(covered), false);
  }

  std::string replace(std::string_view text, std::string_view replacement) const;

 private:
  struct Match {
    std::size_t start, end;
  };
  // After a match, an empty one at the same place does not count.
  std::optional<Match> find(std::string_view text, std::size_t from, bool after_match) const;

  std::shared_ptr<void> code_;
  std::string place_;
};

}  // namespace quaver::tokenizers
