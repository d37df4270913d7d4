#include "engine/data/padding.h"

#include <algorithm>
#include <utility>

#include "core/log.h"
#include "core/random.h"
#include "engine/config/spelling.h"
#include "engine/data/corpus.h"
#include "engine/data/shard.h"
#include "engine/data/token_cache.h"

namespace quaver::data {
namespace {

constexpr int32_t kNoId = -1;

struct Filler {
  int32_t pad = kNoId;
  // Some tokenizers pad with a token that also ends documents or stands for unknown text. Alone it stays.
  bool only_in_runs = false;
  int32_t opening = kNoId;
};

Passage piece_at(const TokenFile& file, int64_t first) {
  const int64_t size = std::min(kPieceTokens, file.size() - first);
  Passage piece{std::vector<int32_t>(size), std::vector<uint8_t>(size)};
  file.read(first, piece.ids, piece.marks);
  file.mark_documents(first, piece.marks);
  file.release(first, size);
  return piece;
}

// Judged by the file's start and end, so that a large one is not read for this.
bool has_filler(const TokenFile& file, const Filler& filler) {
  constexpr int kTellingRun = 8;
  for (const int64_t first : {int64_t{0}, std::max<int64_t>(file.size() - kPieceTokens, 0)}) {
    const std::vector<int32_t> ids = piece_at(file, first).ids;
    if (first == 0 && file.has_index() && ids[0] == filler.opening) return true;
    if (std::search_n(ids.begin(), ids.end(), filler.only_in_runs ? kTellingRun : 1, filler.pad) != ids.end())
      return true;
  }
  return false;
}

void copy_without(const TokenFile& file, const Filler& filler, ShardWriter& writer) {
  bool starts_document = false;
  int32_t previous = kNoId;
  for (int64_t first = 0; first < file.size();) {
    const Passage piece = piece_at(file, first);
    // The last token of a piece only shows whether a run goes on, and is read again.
    const int64_t count = piece.size() - int64_t{first + piece.size() < file.size()};
    std::vector<uint32_t> tokens;
    std::vector<int64_t> starts;
    for (int64_t i = 0; i < count; previous = piece.ids[i++]) {
      const int32_t id = piece.ids[i];
      starts_document = starts_document || (piece.marks[i] & kStartsDocument) != 0;
      const bool is_in_run = previous == id || (i + 1 < piece.size() && piece.ids[i + 1] == id);
      if (id == filler.opening || (id == filler.pad && (is_in_run || !filler.only_in_runs))) continue;
      if (std::exchange(starts_document, false)) starts.push_back(std::ssize(tokens));
      tokens.push_back(id);
    }
    writer.append(tokens, starts);
    first += count;
  }
}

}  // namespace

TokenFile without_padding(TokenFile file, const std::filesystem::path& path, const Config& config,
                          const Tokenizer& tokenizer, const IdLimit& limit) {
  const SpecialTokens& special = tokenizer.special();
  Filler filler;
  if (special.pad && special.pad != special.eos && special.pad != config.data.delimiter) {
    filler.pad = *special.pad;
    filler.only_in_runs =
        config::lower_case(tokenizer.decode({&filler.pad, 1})).find("pad") == std::string::npos;
  }
  if (config.model.task == Task::masked_tokens) filler.opening = special.cls.value_or(kNoId);
  const bool is_our_own = file.view().tokenizer.has_value();
  if (is_our_own || file.size() == 0 || (filler.pad == kNoId && filler.opening == kNoId) ||
      !has_filler(file, filler))
    return file;

  const uint64_t recipe = random_u64(tokenizer.fingerprint(), filler.opening,
                                     random_u64(filler.pad, limit.count, file.view().width));
  TokenFile copy = cached_tokens({path}, recipe, config.data, limit, [&](const auto& shard, uint64_t stamp) {
                     ShardWriter writer(shard, {.vocab = static_cast<uint32_t>(limit.count),
                                                .tokenizer = tokenizer.fingerprint(),
                                                .source_stamp = stamp});
                     copy_without(file, filler, writer);
                     writer.commit();
                     return Notes();
                   }).file;
  log::info("{}: {} of its {} tokens are padding{}, and are left out", file.name(), file.size() - copy.size(),
            file.size(), filler.opening == kNoId ? "" : " or open a row");
  return copy;
}

}  // namespace quaver::data
