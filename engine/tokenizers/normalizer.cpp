#include "engine/tokenizers/pattern.h"
#include "engine/tokenizers/stages.h"
#include "engine/tokenizers/unicode.h"

namespace quaver::tokenizers {
namespace {

std::string without(std::string_view text, bool (*unwanted)(char32_t)) {
  std::string kept;
  kept.reserve(text.size());
  for_each_character(text, [&](char32_t code, std::string_view) {
    if (!unwanted(code)) append_utf8(kept, code);
  });
  return kept;
}

class BertNormalizer {
 public:
  explicit BertNormalizer(const JsonValue& json)
      : clean_(json["clean_text"].boolean_or(true)),
        space_ideographs_(json["handle_chinese_chars"].boolean_or(true)),
        lower_case_(json["lowercase"].boolean_or(true)),
        strip_accents_(json["strip_accents"].boolean_or(lower_case_)) {}

  std::string operator()(std::string_view text) const {
    std::string result;
    result.reserve(text.size());
    for_each_character(text, [&](char32_t code, std::string_view bytes) {
      if (clean_ && (code == 0xFFFD || is_control(code))) return;
      if (space_ideographs_ && is_cjk_ideograph(code)) {
        result.append(" ").append(bytes).append(" ");
      } else {
        append_utf8(result, clean_ && is_whitespace(code) ? U' ' : code);
      }
    });
    if (strip_accents_) result = without(normal_form(result, NormalForm::nfd), is_nonspacing_mark);
    return lower_case_ ? lower_case(result) : result;
  }

 private:
  bool clean_, space_ideographs_, lower_case_, strip_accents_;
};

Normalizer to_form(NormalForm form) {
  return [form](std::string_view text) { return normal_form(text, form); };
}

Normalizer read_strip(const JsonValue& json) {
  return [left = json["strip_left"].boolean(), right = json["strip_right"].boolean()](std::string_view text) {
    if (left) text = without_leading_whitespace(text);
    return std::string(right ? without_trailing_whitespace(text) : text);
  };
}

Normalizer read_normalizer_step(const JsonValue& json) {
  const std::string& type = json["type"].string();
  if (type == "BertNormalizer") return BertNormalizer(json);
  if (type == "Precompiled") return read_precompiled_normalizer(json["precompiled_charsmap"]);
  if (type == "NFC") return to_form(NormalForm::nfc);
  if (type == "NFD") return to_form(NormalForm::nfd);
  if (type == "NFKC") return to_form(NormalForm::nfkc);
  if (type == "NFKD") return to_form(NormalForm::nfkd);
  if (type == "Lowercase") return lower_case;
  if (type == "Strip") return read_strip(json);
  if (type == "StripAccents") return [](std::string_view text) { return without(text, is_mark); };
  if (type == "Prepend") {
    return [prefix = json["prepend"].string()](std::string_view text) {
      return text.empty() ? std::string() : prefix + std::string(text);
    };
  }
  if (type == "Replace") {
    return [pattern = Pattern::read(json["pattern"]), content = json["content"].string()](
               std::string_view text) { return pattern.replace(text, content); };
  }
  refuse_type(json);
}

}  // namespace

Normalizer read_normalizer(const JsonValue& json) {
  std::vector<Normalizer> steps;
  for (const JsonValue& step : steps_of(json, "normalizers")) steps.push_back(read_normalizer_step(step));
  return [steps = std::move(steps), place = json.place()](std::string_view text) {
    std::string result(text);
    for (const Normalizer& step : steps) {
      result = step(result);
      check_growth(text.size(), result.size(), place);
    }
    return result;
  };
}

}  // namespace quaver::tokenizers
