#include "engine/training/continuation.h"

#include <algorithm>

namespace quaver {

std::vector<float> Continuation::logits_after(const std::vector<std::span<const int32_t>>& texts) {
  std::vector<int32_t>& windows = batch_.decoder_tokens.empty() ? batch_.tokens : batch_.decoder_tokens;
  const int64_t room = std::ssize(windows) / batch_.samples;
  const std::vector<int32_t>& seen = cache_.lengths;
  if (!seen.empty() && std::ranges::max(seen) < room) {
    std::vector<int32_t> newest(texts.size());
    std::ranges::transform(texts, newest.begin(), [](std::span<const int32_t> ids) { return ids.back(); });
    return learner_.next_logits(cache_, newest);
  }
  std::vector<int32_t> lengths;
  for (int64_t sample = 0; sample < batch_.samples; ++sample) {
    int64_t length = std::min(room, std::ssize(texts[sample]));
    if (!seen.empty()) length = seen[sample] < room ? seen[sample] + 1 : room - room / 4;
    std::ranges::copy(texts[sample].last(length), windows.begin() + sample * room);
    lengths.push_back(static_cast<int32_t>(length));
  }
  return learner_.first_logits(batch_, lengths, cache_);
}

}  // namespace quaver
