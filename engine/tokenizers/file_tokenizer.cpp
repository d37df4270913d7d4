#include "engine/tokenizers/file_tokenizer.h"

#include <fmt/format.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <charconv>

#include "engine/io/json_tree.h"
#include "engine/tokenizers/own_template.h"
#include "engine/tokenizers/unicode.h"

namespace quaver::tokenizers {
namespace {

constexpr std::string_view kBlanks = " \t\r\n";
constexpr std::size_t kMinCutContext = 64;

}  // namespace

void FileTokenizer::encode(std::string_view text, std::vector<std::int32_t>& ids) const {
  if (is_valid_utf8(text)) return encode_valid(text, {}, ids);
  encode_valid(repaired_utf8(text), {}, ids);
}

// The normalizer lies between two searches for added tokens and needs UTF-8, so the escapes become a
// noncharacter, from U+FDD0 on, that the text lacks.
void FileTokenizer::encode_escaped(std::string_view text, std::vector<std::int32_t>& ids) const {
  if (text.find(kEscape) == std::string_view::npos) return encode(text, ids);
  std::string escape = "\xEF\xB7\x90";
  while (escape != "\xEF\xB7\xAF" && text.find(escape) != std::string_view::npos) ++escape.back();
  std::string valid;
  for (const char byte : text) byte == kEscape ? valid += escape : valid += byte;
  encode_valid(repaired_utf8(valid), escape, ids);
}

std::string FileTokenizer::without(std::string_view text, std::string_view escape) {
  std::string rest;
  for (std::size_t at = 0; (at = text.find(escape)) != std::string_view::npos;
       text.remove_prefix(at + escape.size()))
    rest += text.substr(0, at);
  return rest.append(text);
}

// A Unigram model has its control tokens among its pieces, and would find them again.
void FileTokenizer::spell_out_controls(std::string_view word, std::size_t first,
                                       std::vector<std::int32_t>& ids) const {
  const std::vector<std::int32_t> found(ids.begin() + static_cast<std::ptrdiff_t>(first), ids.end());
  ids.resize(first);
  for (const std::int32_t id : found) {
    const std::string spelling = is_control(id) ? token_or_number(id) : "";
    if (spelling.empty() || word.find(spelling) == std::string_view::npos) {
      ids.push_back(id);
      continue;
    }
    for (std::size_t at = 0, size = 0; at < spelling.size(); at += size) {
      size = character_at(spelling, at).size;
      const std::string letter = spelling.substr(at, size);
      std::optional<std::int32_t> piece = vocabulary_.find(letter);
      if (!piece && !vocabulary_.append_fallback_bytes(letter, ids)) piece = vocabulary_.find("<unk>");
      if (piece) ids.push_back(*piece);
    }
  }
}

void FileTokenizer::set_special(SpecialTokens special) {
  special_ = std::move(special);
  for (const auto id :
       {special_.bos, special_.eos, special_.pad, special_.cls, special_.sep, special_.mask}) {
    if (id) controls_.add(token_or_number(*id), *id);
  }
}

std::vector<std::int32_t> FileTokenizer::encode_with_template(std::string_view text) const {
  std::vector<std::int32_t> ids = template_.before;
  encode(text, ids);
  ids.insert(ids.end(), template_.after.begin(), template_.after.end());
  return ids;
}

std::uint64_t FileTokenizer::fingerprint() const {
  std::uint64_t hash = 0;  // a sum, since the order of the files means nothing
  for (const auto& [name, bytes] : source_.files) {
    if (name != kTrainedTemplateFile) hash += XXH64(bytes.data(), bytes.size(), 0);
  }
  return hash;
}

// Which gaps between words are safe depends on every stage, patterns included. So a gap is tried: it is a
// cut if the text around it falls into the same units in two pieces as in one.
std::optional<TextCut> FileTokenizer::find_cut(std::string_view text, std::size_t from) const {
  const std::size_t context = kMinCutContext + longest_added_token();
  std::size_t at = std::max(from, context);
  // The stride grows, so that a tokenizer with no cuts says so in less time than encoding takes.
  for (std::size_t stride = 0; at < text.size(); ++stride) {
    const std::size_t gap = text.find_first_of(kBlanks, text.find_first_not_of(kBlanks, at - 1));
    if (gap == std::string_view::npos) break;
    if (const std::optional<TextCut> cut = cut_in_gap(text, gap, context)) return cut;
    at = gap + 1 + stride * stride;
  }
  return std::nullopt;
}

// `gap` starts a run of blanks. The cut is before it, after it, or in place of its last space.
std::optional<TextCut> FileTokenizer::cut_in_gap(std::string_view text, std::size_t gap,
                                                 std::size_t context) const {
  const std::size_t word = text.find_first_not_of(kBlanks, gap);
  if (word == std::string_view::npos || text.size() - word < context) return std::nullopt;
  const auto outline_of = [&](std::size_t start, std::size_t end) {
    return outline(repaired_utf8(text.substr(start, end - start)));
  };
  const std::string whole = outline_of(gap - context, word + context);
  for (const TextCut cut : {TextCut{gap, gap}, TextCut{word, word}, TextCut{word - 1, word}}) {
    if (outline_of(gap - context, cut.end) + outline_of(cut.resume, word + context) == whole) return cut;
  }
  return std::nullopt;
}

std::vector<AddedToken> FileTokenizer::added_by_settings() const {
  std::vector<AddedToken> tokens;
  const JsonValue plain = source_.json("added_tokens.json");
  plain.for_each_member([&](const std::string& content, const JsonValue& id) {
    Vocabulary::check_token(content, plain);
    tokens.push_back({.content = content, .id = Vocabulary::read_id(id)});
  });
  const JsonValue detailed = source_.json("tokenizer_config.json")["added_tokens_decoder"];
  detailed.for_each_member([&](std::string_view key, const JsonValue& token) {
    std::int32_t id = -1;
    const bool is_number =
        std::from_chars(key.data(), key.data() + key.size(), id).ptr == key.data() + key.size();
    if (!is_number || id < 0 || id >= Vocabulary::kMaxSize) {
      token.fail(fmt::format("the key is not an id from 0 to {}", Vocabulary::kMaxSize - 1));
    }
    tokens.push_back(AddedToken::read(token, id));
  });
  return tokens;
}

std::string FileTokenizer::token_or_number(std::int32_t id) const {
  const std::string* token = vocabulary_.token(id);
  return token != nullptr ? *token : fmt::format("<|{}|>", id);
}

}  // namespace quaver::tokenizers
