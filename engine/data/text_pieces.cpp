#include "engine/data/text_pieces.h"

#include <utility>

namespace quaver::data {
namespace {

constexpr std::size_t kPieceBytes = 1 << 17;
// Text with no safe cut in this many bytes is cut anyway, which may change the ids at that one place.
constexpr std::size_t kMostUncutBytes = 1 << 23;

}  // namespace

TextPieces::TextPieces(TextReader reader, const Tokenizer& tokenizer)
    : reader_(std::move(reader)), tokenizer_(tokenizer) {}

// A cut leaves text after it, so only the last piece is followed by nothing.
std::optional<TextCut> TextPieces::find_cut() const {
  if (const auto cut = tokenizer_.find_cut(pending_, pending_.size() * 7 / 8)) return cut;
  if (pending_.size() < kMostUncutBytes) return std::nullopt;
  std::size_t end = pending_.rfind('\n', pending_.size() - 2) + 1;
  if (end == 0) {
    for (end = pending_.size() - 1; (static_cast<unsigned char>(pending_[end]) & 0xC0) == 0x80;) --end;
  }
  return TextCut{end, end};
}

std::optional<TextPiece> TextPieces::next() {
  std::optional<TextCut> cut;
  for (std::size_t wanted = kPieceBytes; !cut; wanted = pending_.size() * 3 / 2) {
    bool has_more = true;
    while (has_more && pending_.size() < wanted) has_more = reader_.read(pending_);
    if (!has_more) break;
    cut = find_cut();
  }
  if (pending_.empty()) return std::nullopt;
  if (!cut) cut = TextCut{pending_.size(), pending_.size()};
  TextPiece piece{pending_.substr(0, cut->end), !has_begun_, cut->resume == pending_.size()};
  pending_.erase(0, cut->resume);
  has_begun_ = true;
  return piece;
}

}  // namespace quaver::data
