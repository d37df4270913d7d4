#include "engine/tokenizers/vocabulary.h"

#include <fmt/core.h>

#include "engine/tokenizers/unicode.h"

namespace quaver::tokenizers {

Vocabulary Vocabulary::read(const JsonValue& json) {
  Vocabulary vocabulary;
  json.for_each_member([&](const std::string& token, const JsonValue& id) {
    check_token(token, json);
    vocabulary.add(token, read_id(id));
  });
  return vocabulary;
}

std::int32_t Vocabulary::read_id(const JsonValue& json) {
  return static_cast<std::int32_t>(json.integer(0, kMaxSize - 1));
}

void Vocabulary::check_token(std::string_view token, const JsonValue& place) {
  if (token.size() > kMaxTokenBytes) {
    place.fail(fmt::format("a token has {} bytes, and the limit is {}", token.size(), kMaxTokenBytes));
  }
}

void Vocabulary::add(const std::string& token, std::int32_t id) {
  ids_[token] = id;
  tokens_[id] = token;
  size_ = std::max(size_, std::int64_t{id} + 1);
}

std::optional<std::int32_t> Vocabulary::find(std::string_view token) const {
  const auto found = ids_.find(token);
  if (found != ids_.end()) return found->second;
  return base_ != nullptr ? base_->find(token) : std::nullopt;
}

std::int32_t Vocabulary::require(std::string_view token, const JsonValue& place) const {
  const std::optional<std::int32_t> id = find(token);
  if (!id) place.fail(fmt::format("\"{:.200}\" is not in the vocabulary", token));
  return *id;
}

const std::string* Vocabulary::token(std::int32_t id) const {
  const auto found = tokens_.find(id);
  if (found != tokens_.end()) return &found->second;
  return base_ != nullptr ? base_->token(id) : nullptr;
}

bool Vocabulary::append_fallback_bytes(std::string_view text, std::vector<std::int32_t>& ids) const {
  const std::size_t size_before = ids.size();
  for (const char byte : text) {
    const std::optional<std::int32_t> id = find(fmt::format("<0x{:02X}>", static_cast<unsigned char>(byte)));
    if (!id) {
      ids.resize(size_before);
      return false;
    }
    ids.push_back(*id);
  }
  return true;
}

bool Vocabulary::has_token_across_words() const {
  return std::ranges::any_of(ids_, [](const auto& entry) {
    std::string_view token = entry.first;
    while (token.starts_with(kSpaceMarker)) token.remove_prefix(kSpaceMarker.size());
    return token.find(kSpaceMarker) != std::string_view::npos;
  });
}

}  // namespace quaver::tokenizers
