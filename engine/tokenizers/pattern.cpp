#include "engine/tokenizers/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <cctype>
#include <span>

#include "core/error.h"
#include "engine/io/json_value.h"
#include "engine/tokenizers/unicode.h"
#include "engine/tokenizers/unicode_versions.h"

namespace quaver::tokenizers {
namespace {

constexpr std::size_t kMaxJitStack = std::size_t{64} << 20;

std::string class_members(std::string property, std::span<const CodeRange> extra) {
  for (const auto& [first, last] : extra) {
    property += fmt::format(R"(\x{{{:X}}}-\x{{{:X}}})", std::uint32_t{first}, std::uint32_t{last});
  }
  return property;
}

struct ClassEscape {
  std::string_view escape;
  std::string_view negated;
  std::string members;
};

// Where Oniguruma differs: PCRE2 counts U+180E as a space, leaves marks out of words, and knows an older
// Unicode.
const std::array<ClassEscape, 4>& class_escapes() {
  static const std::array<ClassEscape, 4> escapes{{
      {R"(\s)", R"(\S)", R"(\t-\r\x{85}\p{Z})"},
      {R"(\w)", R"(\W)", class_members(R"(\p{L}\p{M}\p{Nd}\p{Nl}\p{Pc})", kRecentLetters)},
      {R"(\p{L})", R"(\P{L})", class_members(R"(\p{L})", kRecentLetters)},
      {R"(\p{N})", R"(\P{N})", class_members(R"(\p{N})", kRecentNumbers)},
  }};
  return escapes;
}

// Appends PCRE2's form of the escape that `rest` starts with, and returns the escape's length.
std::size_t translate_escape(std::string_view rest, bool in_class, std::string& translated) {
  for (const auto& [escape, negated, members] : class_escapes()) {
    if (rest.starts_with(escape)) {
      translated += in_class ? members : fmt::format("[{}]", members);
      return escape.size();
    }
    if (rest.starts_with(negated) && !in_class) {
      translated += fmt::format("[^{}]", members);
      return negated.size();
    }
  }
  if (rest.starts_with(R"(\u)") && rest.size() >= 6) {
    translated += fmt::format(R"(\x{{{}}})", rest.substr(2, 4));
    return 6;
  }
  translated += rest.substr(0, 2);
  return std::min<std::size_t>(rest.size(), 2);
}

std::string translate(std::string_view expression, const std::string& place) {
  std::string translated;
  bool in_class = false;
  while (!expression.empty()) {
    std::size_t used = 1;
    if (expression[0] == '\\') {
      used = translate_escape(expression, in_class, translated);
    } else {
      // PCRE2 would take these as plain characters, and match something else without a word.
      if (in_class && (expression[0] == '[' || expression.starts_with("&&"))) {
        throw InputError("{}: nested and intersected character classes are not supported", place);
      }
      if (expression[0] == '[' || expression[0] == ']') in_class = expression[0] == '[';
      translated += expression[0];
    }
    expression.remove_prefix(used);
  }
  return translated;
}

std::string error_text(int code) {
  std::array<PCRE2_UCHAR, 256> text{};
  pcre2_get_error_message(code, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

// What a thread needs to run any pattern.
struct Matcher {
  template <typename Resource>
  using Owned = std::unique_ptr<Resource, void (*)(Resource*)>;

  Matcher() { pcre2_jit_stack_assign(context.get(), nullptr, stack.get()); }

  Owned<pcre2_match_data> data{pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  Owned<pcre2_match_context> context{pcre2_match_context_create(nullptr), pcre2_match_context_free};
  Owned<pcre2_jit_stack> stack{pcre2_jit_stack_create(32 << 10, kMaxJitStack, nullptr), pcre2_jit_stack_free};
};

}  // namespace

Pattern::Pattern(std::string_view expression, std::string place) : place_(std::move(place)) {
  const std::string translated = translate(expression, place_);
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(translated.data()), translated.size(),
                                   PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error,
                                   &offset, nullptr);
  if (code == nullptr) throw InputError("{}: bad regular expression: {}", place_, error_text(error));
  code_.reset(code, pcre2_code_free);
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);  // where this is not allowed, matching interprets
}

Pattern Pattern::read(const JsonValue& json) {
  if (json.has("Regex")) return {json["Regex"].string(), json.place()};
  std::string escaped;
  for (const char byte : json["String"].string()) {
    if (is_ascii(byte) && std::ispunct(byte) != 0) escaped += '\\';
    escaped += byte;
  }
  return {escaped, json.place()};
}

std::optional<Pattern::Match> Pattern::find(std::string_view text, std::size_t from, bool after_match) const {
  if (text.empty()) return std::nullopt;
  thread_local const Matcher matcher;
  const int status =
      pcre2_match(static_cast<const pcre2_code*>(code_.get()), reinterpret_cast<PCRE2_SPTR>(text.data()),
                  text.size(), from, PCRE2_NO_UTF_CHECK | (after_match ? PCRE2_NOTEMPTY_ATSTART : 0U),
                  matcher.data.get(), matcher.context.get());
  if (status == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (status < 0) throw InputError("{}: the regular expression gave up: {}", place_, error_text(status));
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(matcher.data.get());
  return Match{bounds[0], bounds[1]};
}

std::string Pattern::replace(std::string_view text, std::string_view replacement) const {
  std::string result;
  for_each_part(text, [&](std::string_view part, bool is_match) { result += is_match ? replacement : part; });
  return result;
}

}  // namespace quaver::tokenizers
