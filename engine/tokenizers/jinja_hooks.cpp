#include "engine/tokenizers/jinja_hooks.h"

#include <fmt/format.h>
#include <jinja/runtime.h>

#include <algorithm>
#include <cstring>
#include <exception>
#include <utility>

#include "engine/tokenizers/unicode.h"

namespace jinja::hooks {
namespace {

namespace unicode = quaver::tokenizers;

// A quarter of a thread's usual stack. Real templates take a hundredth of it.
constexpr std::uintptr_t kMostStackBytes = 2 << 20;

thread_local Budget* current_budget = nullptr;

std::string text_at(const func_args& arguments, std::size_t index) {
  return arguments.get_pos(index)->as_string().str();
}

bool is_absent(const Value& argument) { return argument->is_undefined() || argument->is_none(); }

Value text_value(std::string_view text) { return mk_val<value_string>(std::string(text)); }

// The bytes of the character at `at`, with those after it that no character starts with.
std::size_t character_size(std::string_view text, std::size_t at) {
  std::size_t end = at + 1;
  while (end < text.size() && (unicode::is_continuation(text[end]) || text[end] == '\xFF')) ++end;
  return end - at;
}

std::vector<std::string_view> characters_of(std::string_view text) {
  spend(text.size() * sizeof(std::string_view));
  std::vector<std::string_view> characters;
  for (std::size_t at = 0; at < text.size(); at += characters.back().size())
    characters.push_back(text.substr(at, character_size(text, at)));
  return characters;
}

bool is_space(std::string_view letter) {
  const std::string valid = unicode::repaired_utf8(letter);
  const char32_t code = unicode::character_at(valid, 0).code;
  return unicode::is_whitespace(code) || (code >= 0x1C && code <= 0x1F);
}

template <bool kFromStart, bool kFromEnd>
Value strip(const func_args& arguments) {
  const std::string whole = text_at(arguments, 0);
  const Value given = arguments.get_kwarg_or_pos("chars", 1);
  const std::string set = is_absent(given) ? "" : given->as_string().str();
  const auto goes = [&](std::string_view letter) {
    spend(set.size());
    return is_absent(given) ? is_space(letter) : find(set, letter) != std::string::npos;
  };
  std::string_view text = whole;
  while (kFromStart && !text.empty() && goes(text.substr(0, character_size(text, 0))))
    text.remove_prefix(character_size(text, 0));
  while (kFromEnd && !text.empty()) {
    std::size_t last = text.size() - 1;
    while (last > 0 && unicode::is_continuation(text[last])) --last;
    if (!goes(text.substr(last))) break;
    text = text.substr(0, last);
  }
  return text_value(text);
}

int64_t count_at(const func_args& arguments, const char* name, std::size_t index) {
  const Value count = arguments.get_kwarg_or_pos(name, index);
  return is_absent(count) ? -1 : count->as_int();
}

// The parts of `text` between the first `most` separators, or all if it is negative.
std::vector<std::string_view> parts_of(std::string_view text, std::string_view separator, int64_t most) {
  if (separator.empty()) throw raised_exception("empty separator");
  std::vector<std::string_view> parts;
  for (std::size_t at = 0; most != 0 && (at = find(text, separator)) != std::string::npos; --most) {
    spend(sizeof(std::string_view));
    parts.push_back(text.substr(0, at));
    text.remove_prefix(at + separator.size());
  }
  parts.push_back(text);
  return parts;
}

std::vector<std::string_view> words_of(std::string_view text, int64_t most) {
  std::vector<std::string_view> words;
  bool is_inside = false;
  for (const std::string_view letter : characters_of(text)) {
    if (is_space(letter)) {
      is_inside = false;
    } else if (std::exchange(is_inside, true)) {
      words.back() = {words.back().data(), words.back().size() + letter.size()};
    } else if (std::ssize(words) == most) {
      words.push_back(text.substr(letter.data() - text.data()));
      break;
    } else {
      words.push_back(letter);
    }
  }
  return words;
}

Value split(const func_args& arguments) {
  const std::string text = text_at(arguments, 0);
  const Value separator = arguments.get_kwarg_or_pos("sep", 1);
  const int64_t most = count_at(arguments, "maxsplit", 2);
  const value_array list = mk_val<value_array>();
  for (const std::string_view part :
       is_absent(separator) ? words_of(text, most) : parts_of(text, separator->as_string().str(), most))
    list->push_back(text_value(part));
  return list;
}

// As `split`, on the bytes in reverse.
Value split_from_end(const func_args& arguments) {
  const auto reversed = [](std::string_view text) { return std::string(text.rbegin(), text.rend()); };
  const std::string text = reversed(text_at(arguments, 0));
  const value_array list = mk_val<value_array>();
  for (const std::string_view part :
       parts_of(text, reversed(text_at(arguments, 1)), count_at(arguments, "maxsplit", 2)))
    list->push_back(text_value(reversed(part)));
  list->reverse();
  return list;
}

Value replace(const func_args& arguments) {
  const std::string text = text_at(arguments, 0);
  const std::string replacement = text_at(arguments, 2);
  std::string result;
  for (const std::string_view part : parts_of(text, text_at(arguments, 1), count_at(arguments, "count", 3))) {
    spend(replacement.size());
    result.append(part) += replacement;
  }
  return text_value(std::string_view(result).substr(0, result.size() - replacement.size()));
}

Value length(const func_args& arguments) {
  const std::string text = text_at(arguments, 0);
  int64_t count = 0;
  for (std::size_t at = 0; at < text.size(); at += character_size(text, at)) ++count;
  return mk_val<value_int>(count);
}

// The engine gives a start and a stop that cover the whole where the template has none.
Value slice_text(const func_args& arguments) {
  const std::string text = text_at(arguments, 0);
  const std::vector<std::string_view> characters = characters_of(text);
  const int64_t size = std::ssize(characters);
  const int64_t step = std::clamp(arguments.get_pos(3)->as_int(), -size - 1, size + 1);
  if (step == 0) throw raised_exception("slice step cannot be zero");
  const int64_t lowest = step < 0 ? -1 : 0;
  const auto bound = [&](int64_t index) {
    return std::clamp(index < 0 ? index + size : index, lowest, size + lowest);
  };
  const int64_t stop = arguments.get_pos(2)->as_int();
  const int64_t end = stop == lowest ? lowest : bound(stop);
  std::string result;
  for (int64_t i = bound(arguments.get_pos(1)->as_int()); step > 0 ? i < end : i > end; i += step)
    result += characters[i];
  return text_value(result);
}

template <bool kAtEnd>
Value has_affix(const func_args& arguments) {
  arguments.ensure_count(2, 2);
  const std::string text = text_at(arguments, 0);
  const Value given = arguments.get_pos(1);
  const std::vector<Value> affixes = is_val<value_array>(given) ? given->as_array() : std::vector{given};
  return mk_val<value_bool>(std::ranges::any_of(affixes, [&](const Value& affix) {
    return kAtEnd ? text.ends_with(affix->as_string().str()) : text.starts_with(affix->as_string().str());
  }));
}

Value as_text(const func_args& arguments) {
  Value subject = arguments.get_pos(0);
  if (is_val<value_string>(subject)) return subject;
  return text_value(subject->is_undefined() ? "" : subject->as_string().str());
}

Value or_default(const func_args& arguments) {
  Value subject = arguments.get_pos(0);
  if (!subject->is_undefined() &&
      (subject->as_bool() || !arguments.get_kwarg_or_pos("boolean", 2)->as_bool()))
    return subject;
  const Value fallback = arguments.get_kwarg_or_pos("default_value", 1);
  return fallback->is_undefined() ? text_value("") : fallback;
}

Value unique_items(const func_args& arguments) {
  const Value attribute = arguments.get_kwarg_or_pos("attribute", 2);
  const value_object seen = mk_val<value_object>();
  const value_array list = mk_val<value_array>();
  for (const Value& item : arguments.get_pos(0)->as_array()) {
    const Value key = folded(is_absent(attribute) ? item : item->at(attribute),
                             arguments.get_kwarg_or_pos("case_sensitive", 1));
    if (!seen->has_key(key)) list->push_back(item);
    seen->insert(key, item);
  }
  return list;
}

struct NamedBuiltin {
  std::string_view name;
  Builtin function;
};
constexpr NamedBuiltin kTextBuiltins[] = {
    {"strip", strip<true, true>},
    {"lstrip", strip<true, false>},
    {"rstrip", strip<false, true>},
    {"split", split},
    {"rsplit", split_from_end},
    {"replace", replace},
    {"length", length},
    {"startswith", has_affix<false>},
    {"endswith", has_affix<true>},
    {"slice", slice_text},
};

}  // namespace

Budget::Budget(std::size_t bytes)
    : left_(bytes),
      stack_end_(reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0)) - kMostStackBytes) {
  current_budget = this;
}

Budget::~Budget() {
  current_budget = nullptr;
  for (const Value& container : containers_) {
    container->val_arr.clear();
    container->val_obj.clear();
    if (auto* object = dynamic_cast<value_object_t*>(container.get())) object->unordered.clear();
  }
}

void spend(std::size_t bytes) {
  Budget& budget = *current_budget;
  if (reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0)) < budget.stack_end_)
    throw LimitPassed{true};
  if (bytes > budget.left_) throw LimitPassed{false};
  budget.left_ -= bytes;
}

void keep(Value container) { current_budget->containers_.push_back(std::move(container)); }

Unfinished::Unfinished(Value output) : output_(std::move(output)), exceptions_(std::uncaught_exceptions()) {}

Unfinished::~Unfinished() {
  if (std::uncaught_exceptions() > exceptions_) current_budget->unfinished_.push_back(std::move(output_));
}

Value Unfinished::take() {
  std::vector<Value> outputs = std::exchange(current_budget->unfinished_, {});
  std::reverse(outputs.begin(), outputs.end());
  return mk_val<value_array>(outputs);
}

bool is_given(const statement* parameter, const func_args& arguments, std::size_t index) {
  if (index < arguments.count() && !is_val<value_kwarg>(arguments.get_pos(index))) return true;
  if (const auto* with_default = dynamic_cast<const keyword_argument_expression*>(parameter))
    parameter = with_default->key.get();
  const auto* name = dynamic_cast<const identifier*>(parameter);
  return name != nullptr && arguments.get_kwarg(name->val, nullptr) != nullptr;
}

std::int64_t divisor(std::int64_t number) {
  if (number == 0) throw raised_exception("division by zero");
  return number == -1 ? 1 : number;
}

Builtin builtin(const std::string& name, const Value& subject, bool is_filter) {
  if (is_filter && (name == "string" || name == "safe")) return as_text;
  if (is_filter && name == "default") return or_default;
  if (is_filter && name == "unique" && is_val<value_array>(subject)) return unique_items;
  if (!is_val<value_string>(subject)) return nullptr;
  const auto* found = std::ranges::find(kTextBuiltins, name, &NamedBuiltin::name);
  return found != std::end(kTextBuiltins) ? found->function : nullptr;
}

std::size_t find(std::string_view text, std::string_view part, std::size_t from) {
  const void* found = memmem(text.data() + from, text.size() - from, part.data(), part.size());
  return found != nullptr ? static_cast<const char*>(found) - text.data() : std::string::npos;
}

std::string float_text(double number) {
  const std::string text = fmt::format("{}", number);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

std::string quoted(std::string_view text) {
  const char quote = text.find('\'') != std::string::npos && text.find('"') == std::string::npos ? '"' : '\'';
  constexpr std::string_view kEscaped = "\n\r\t\\";
  std::string result(1, quote);
  for (const std::string_view letter : characters_of(text)) {
    const std::string valid = unicode::repaired_utf8(letter);
    const uint32_t code = unicode::character_at(valid, 0).code;
    if (const std::size_t index = kEscaped.find(letter[0]); index != std::string::npos) {
      result.append(1, '\\') += "nrt\\"[index];
    } else if (letter[0] == quote) {
      result.append(1, '\\') += quote;
    } else if (code == ' ' || code == 0xFFFD ||
               !(unicode::is_control(code) || unicode::is_whitespace(code))) {
      result += letter;
    } else if (code <= 0xFF) {
      result += fmt::format("\\x{:02x}", code);
    } else {
      result += code <= 0xFFFF ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
    }
  }
  return result + quote;
}

Value character(std::string_view text, std::int64_t index) {
  const std::vector<std::string_view> characters = characters_of(text);
  if (index < 0) index += std::ssize(characters);
  if (index < 0 || index >= std::ssize(characters)) return mk_val<value_undefined>();
  return text_value(characters[index]);
}

Value folded(const Value& key, const Value& is_case_sensitive) {
  if (is_case_sensitive->as_bool() || !is_val<value_string>(key)) return key;
  return text_value(unicode::lower_case(unicode::repaired_utf8(key->as_string().str())));
}

}  // namespace jinja::hooks
