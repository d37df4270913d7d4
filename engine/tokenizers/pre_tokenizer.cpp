#include <fmt/format.h>

#include "engine/tokenizers/pattern.h"
#include "engine/tokenizers/stages.h"
#include "engine/tokenizers/unicode.h"

namespace quaver::tokenizers {
namespace {

constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// What becomes of a delimiter.
enum class Behavior : std::uint8_t { removed, isolated, contiguous, merged_with_previous, merged_with_next };

Behavior read_behavior(const JsonValue& json) {
  const std::string name = json.string_or("Isolated");
  if (name == "Removed") return Behavior::removed;
  if (name == "Isolated") return Behavior::isolated;
  if (name == "Contiguous") return Behavior::contiguous;
  if (name == "MergedWithPrevious") return Behavior::merged_with_previous;
  if (name == "MergedWithNext") return Behavior::merged_with_next;
  json.fail(fmt::format("unknown behavior \"{}\"", name));
}

// Turns the consecutive parts of a text, each a delimiter or not, into words.
class WordBuilder {
 public:
  WordBuilder(std::string_view text, bool starts_text, Behavior behavior, const WordSink& emit)
      : text_(text), starts_text_(starts_text), behavior_(behavior), emit_(emit) {}

  void add(std::size_t size, bool is_delimiter) {
    if (!continues_word(is_delimiter)) end_word();
    end_ += size;
    if (is_delimiter && behavior_ == Behavior::removed) start_ = end_;
    after_delimiter_ = is_delimiter;
  }

  void end_word() {
    if (end_ > start_) emit_(text_.substr(start_, end_ - start_), starts_text_ && start_ == 0);
    start_ = end_;
  }

 private:
  bool continues_word(bool is_delimiter) const {
    switch (behavior_) {
      case Behavior::contiguous: return is_delimiter == after_delimiter_;
      case Behavior::merged_with_previous: return is_delimiter && !after_delimiter_;
      case Behavior::merged_with_next: return !is_delimiter && after_delimiter_;
      default: return false;
    }
  }

  std::string_view text_;
  bool starts_text_;
  Behavior behavior_;
  const WordSink& emit_;
  std::size_t start_ = 0, end_ = 0;
  bool after_delimiter_ = false;
};

PreTokenizer split_at_matches(const Pattern& pattern, Behavior behavior, bool invert) {
  return [=](std::string_view text, bool starts_text, const WordSink& emit) {
    WordBuilder words(text, starts_text, behavior, emit);
    pattern.for_each_part(
        text, [&](std::string_view part, bool is_match) { words.add(part.size(), is_match != invert); });
    words.end_word();
  };
}

template <typename IsDelimiter>
PreTokenizer split_at_characters(IsDelimiter is_delimiter, Behavior behavior) {
  return [=](std::string_view text, bool starts_text, const WordSink& emit) {
    WordBuilder words(text, starts_text, behavior, emit);
    std::size_t run = 0;
    for_each_character(text, [&](char32_t code, std::string_view bytes) {
      if (!is_delimiter(code)) {
        run += bytes.size();
        return;
      }
      if (run > 0) words.add(run, false);
      words.add(bytes.size(), true);
      run = 0;
    });
    if (run > 0) words.add(run, false);
    words.end_word();
  };
}

void keep_whole(std::string_view text, bool starts_text, const WordSink& emit) { emit(text, starts_text); }

PreTokenizer chain(PreTokenizer first, PreTokenizer second) {
  return [first = std::move(first), second = std::move(second)](std::string_view text, bool starts_text,
                                                                const WordSink& emit) {
    first(text, starts_text, [&](std::string_view word, bool is_first) { second(word, is_first, emit); });
  };
}

char32_t read_character(const JsonValue& json) {
  const std::string& text = json.string();
  if (text.empty() || character_at(text, 0).size != text.size()) json.fail("expected one character");
  return character_at(text, 0).code;
}

PreTokenizer split_at(char32_t delimiter, Behavior behavior) {
  return split_at_characters([delimiter](char32_t code) { return code == delimiter; }, behavior);
}

PreTokenizer read_byte_level(const JsonValue& json) {
  const auto add_space = [](std::string_view text, bool starts_text, const WordSink& emit) {
    emit(std::string(text.starts_with(' ') ? "" : " ").append(text), starts_text);
  };
  PreTokenizer stage = [](std::string_view text, bool starts_text, const WordSink& emit) {
    std::string spelling;
    append_byte_spelling(spelling, text);
    emit(spelling, starts_text);
  };
  if (json["use_regex"].boolean_or(true)) {
    stage = chain(split_at_matches({kGpt2Words, json.place()}, Behavior::isolated, false), stage);
  }
  return json["add_prefix_space"].boolean_or(true) ? chain(add_space, stage) : stage;
}

PreTokenizer read_metaspace(const JsonValue& json) {
  const Metaspace settings(json);
  PreTokenizer mark = [settings](std::string_view text, bool starts_text, const WordSink& emit) {
    std::string marked = replace_all(text, " ", settings.marker);
    const bool prepends = settings.prepend == Metaspace::Prepend::always ||
                          (settings.prepend == Metaspace::Prepend::first && starts_text);
    if (prepends && !marked.starts_with(settings.marker)) marked.insert(0, settings.marker);
    emit(marked, starts_text);
  };
  if (!settings.split) return mark;
  return chain(mark, split_at(character_at(settings.marker, 0).code, Behavior::merged_with_next));
}

PreTokenizer read_splitting_step(const JsonValue& json) {
  const std::string& type = json["type"].string();
  if (type == "ByteLevel") return read_byte_level(json);
  if (type == "Metaspace") return read_metaspace(json);
  if (type == "WhitespaceSplit") return split_at_characters(is_whitespace, Behavior::removed);
  if (type == "Whitespace") {
    return chain(split_at_characters(is_whitespace, Behavior::removed),
                 split_at_characters(is_word_character, Behavior::contiguous));
  }
  if (type == "Punctuation") return split_at_characters(is_punctuation, read_behavior(json["behavior"]));
  if (type == "CharDelimiterSplit") return split_at(read_character(json["delimiter"]), Behavior::removed);
  if (type == "BertPreTokenizer") {
    return chain(split_at_characters(is_whitespace, Behavior::removed),
                 split_at_characters(is_punctuation, Behavior::isolated));
  }
  if (type == "Digits") {
    const bool individual = json["individual_digits"].boolean_or(false);
    return split_at_characters(is_number, individual ? Behavior::isolated : Behavior::contiguous);
  }
  if (type == "Split") {
    return split_at_matches(Pattern::read(json["pattern"]), read_behavior(json["behavior"]),
                            json["invert"].boolean_or(false));
  }
  refuse_type(json);
}

}  // namespace

Metaspace::Metaspace(const JsonValue& json) : split(json["split"].boolean_or(true)) {
  append_utf8(marker, read_character(json["replacement"]));
  const JsonValue scheme = json["prepend_scheme"];
  const std::string name = scheme.string_or(json["add_prefix_space"].boolean_or(true) ? "always" : "never");
  if (name == "first") {
    prepend = Prepend::first;
  } else if (name == "never") {
    prepend = Prepend::never;
  } else if (name != "always") {
    scheme.fail(fmt::format("unknown scheme \"{}\"", name));
  }
}

PreTokenizer read_pre_tokenizer(const JsonValue& json) {
  PreTokenizer whole;
  for (const JsonValue& step : steps_of(json, "pretokenizers")) {
    whole = whole ? chain(whole, read_splitting_step(step)) : read_splitting_step(step);
  }
  return whole ? whole : keep_whole;
}

}  // namespace quaver::tokenizers
