#pragma once

#include <algorithm>
#include <array>
#include <atomic>

#include "engine/tokenizers/word_model.h"

namespace quaver::tokenizers {

// Remembers the ids of recent words, since a few thousand words make up most of any text. Each thread has
// one table of 4 MiB for all caches, in which a word simply takes the place of another with its hash.
class WordCache {
 public:
  void encode(const WordModel& model, std::string_view word, std::vector<std::int32_t>& ids) const {
    if (word.size() > Entry::kMaxBytes) return model.encode(word, ids);
    thread_local std::vector<Entry> table(std::size_t{1} << 16);
    Entry& entry = table[std::hash<std::string_view>{}(word) % (std::size_t{1} << 16)];
    if (entry.owner == owner_ && std::string_view(entry.bytes.data(), entry.byte_count) == word) {
      ids.insert(ids.end(), entry.ids.begin(), entry.ids.begin() + entry.id_count);
      return;
    }
    const std::ptrdiff_t start = std::ssize(ids);
    model.encode(word, ids);
    if (std::ssize(ids) - start > std::ssize(entry.ids)) return;
    entry.owner = owner_;
    entry.byte_count = static_cast<std::uint8_t>(word.size());
    entry.id_count = static_cast<std::uint8_t>(std::ssize(ids) - start);
    std::ranges::copy(word, entry.bytes.begin());
    std::copy(ids.begin() + start, ids.end(), entry.ids.begin());
  }

 private:
  struct alignas(64) Entry {
    static constexpr std::size_t kMaxBytes = 26;

    std::uint32_t owner = 0;
    std::uint8_t byte_count = 0, id_count = 0;
    std::array<char, kMaxBytes> bytes{};
    std::array<std::int32_t, 8> ids{};
  };

  static inline std::atomic<std::uint32_t> caches_made_ = 0;
  std::uint32_t owner_ = ++caches_made_;
};

}  // namespace quaver::tokenizers
