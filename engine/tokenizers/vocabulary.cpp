#include "engine/tokenizers/vocabulary.h"

#include <fmt/format.h>

#include <algorithm>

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

std::size_t Vocabulary::slot(std::string_view token) const {
  const std::size_t mask = by_token_.size() - 1;
  std::size_t index = std::hash<std::string_view>{}(token)&mask;
  while (by_token_[index] != kNoEntry && entries_[by_token_[index]].token != token)
    index = (index + 1) & mask;
  return index;
}

void Vocabulary::add(const std::string& token, std::int32_t id) {
  if (2 * entries_.size() + 2 > by_token_.size()) {
    by_token_.assign(4 * by_token_.size(), kNoEntry);
    for (std::int32_t index = 0; const Entry& entry : entries_) by_token_[slot(entry.token)] = index++;
  }
  std::int32_t& index = by_token_[slot(token)];
  if (index == kNoEntry) {
    index = static_cast<std::int32_t>(entries_.size());
    entries_.push_back({token});
  }
  entries_[index].id = id;
  if (id >= std::ssize(by_id_)) by_id_.resize(id + 1, kNoEntry);
  by_id_[id] = index;
  size_ = std::max(size_, std::int64_t{id} + 1);
}

std::optional<std::int32_t> Vocabulary::find(std::string_view token) const {
  if (const std::int32_t index = by_token_[slot(token)]; index != kNoEntry) return entries_[index].id;
  return base_ != nullptr ? base_->find(token) : std::nullopt;
}

std::int32_t Vocabulary::require(std::string_view token, const JsonValue& place) const {
  const std::optional<std::int32_t> id = find(token);
  if (!id) place.fail(fmt::format("\"{:.200}\" is not in the vocabulary", token));
  return *id;
}

const std::string* Vocabulary::token(std::int32_t id) const {
  if (id >= 0 && id < std::ssize(by_id_) && by_id_[id] != kNoEntry) return &entries_[by_id_[id]].token;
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
  return std::ranges::any_of(entries_, [](const Entry& entry) {
    std::string_view token = entry.token;
    while (token.starts_with(kSpaceMarker)) token.remove_prefix(kSpaceMarker.size());
    return token.find(kSpaceMarker) != std::string_view::npos;
  });
}

}  // namespace quaver::tokenizers
