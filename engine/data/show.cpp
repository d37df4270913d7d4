#include "engine/data/show.h"

#include <fmt/format.h>

#include <algorithm>

#include "engine/tokenizers/unicode.h"

namespace quaver {
namespace {

std::string printable(std::string_view bytes) {
  const std::string text = tokenizers::repaired_utf8(bytes);
  std::string shown;
  for (std::size_t at = 0; at < text.size();) {
    const auto [code, size] = tokenizers::character_at(text, at);
    const bool is_control = (code < 0x20 && code != '\n' && code != '\t') || (code >= 0x7F && code < 0xA0);
    shown += is_control || code == U'«' || code == U'»' ? fmt::format("\\u{:04x}", uint32_t{code})
                                                        : text.substr(at, size);
    at += size;
  }
  return shown;
}

// Text that grows by runs of ids. Each is decoded after the id before it, which decides on a space between.
class MarkedText {
 public:
  explicit MarkedText(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {}

  void add(int32_t id, bool is_target) {
    if (is_target != is_target_) end_run();
    is_target_ = is_target;
    run_.push_back(id);
  }

  void add_label(const std::string& name) {
    end_run();
    text_ += "«" + printable(name) + "»";
  }

  std::string finish() {
    end_run();
    return text_;
  }

 private:
  void end_run() {
    if (run_.size() == lead_) return;
    const std::string before = tokenizer_.decode(std::span(run_).first(lead_));
    std::string piece = tokenizer_.decode(run_);
    piece = piece.starts_with(before) ? piece.substr(before.size())
                                      : tokenizer_.decode(std::span(run_).subspan(lead_));
    text_ += is_target_ ? "«" + printable(piece) + "»" : printable(piece);
    run_ = {run_.back()};
    lead_ = 1;
  }

  const Tokenizer& tokenizer_;
  std::string text_;
  std::vector<int32_t> run_;
  std::size_t lead_ = 0;  // ids of `run_` that are written already
  bool is_target_ = false;
};

// The chosen side of a pair, or the rejected one.
Batch side_of(const Batch& pair, int32_t segment) {
  Batch side;
  for (std::size_t i = 0; i < pair.tokens.size(); ++i) {
    if (pair.segments[i] != segment) continue;
    side.tokens.push_back(pair.tokens[i]);
    side.targets.push_back(pair.targets[i]);
  }
  return side;
}

}  // namespace

ShownSample show_sample(const Batch& batch, const Tokenizer& tokenizer,
                        const std::vector<std::string>& labels) {
  ShownSample sample{batch.tokens, batch.targets};
  while (!sample.targets.empty() && sample.targets.back() == kNoTarget) sample.targets.pop_back();
  if (!batch.lengths.empty()) sample.tokens.resize(batch.lengths[0]);
  MarkedText text(tokenizer);
  if (!batch.sides.empty()) {
    sample.tokens.resize(sample.targets.size());
    sample.text = fmt::format("chosen: {}\nrejected: {}", show_sample(side_of(batch, 0), tokenizer).text,
                              show_sample(side_of(batch, 1), tokenizer).text);
    return sample;
  }
  if (!labels.empty()) {
    // A tag follows its word's first token, and a text's label the whole text.
    sample.tokens.resize(batch.unpadded_tokens());
    for (std::size_t i = 0; i < sample.tokens.size(); ++i) {
      text.add(sample.tokens[i], false);
      if (batch.predicted.empty() && batch.targets[i] != kNoTarget) text.add_label(labels[batch.targets[i]]);
    }
    if (!batch.predicted.empty()) text.add_label(labels[batch.targets[0]]);
  } else if (!batch.decoder_tokens.empty()) {
    for (const int32_t id : sample.tokens) text.add(id, false);
    for (const int32_t id : sample.targets) text.add(id, true);
  } else if (!batch.predicted.empty()) {
    // Each hidden token follows what stands in its place.
    std::size_t next = 0;
    for (int32_t i = 0; i < std::ssize(sample.tokens); ++i) {
      text.add(sample.tokens[i], false);
      if (next < sample.targets.size() && batch.predicted[next] == i) text.add(sample.targets[next++], true);
    }
  } else {
    // Nothing after the last target changes the loss.
    sample.tokens.resize(std::max<std::size_t>(sample.targets.size(), 1));
    text.add(sample.tokens[0], false);
    for (std::size_t i = 0; i < sample.targets.size(); ++i) {
      const bool is_target = sample.targets[i] != kNoTarget;
      text.add(is_target ? sample.targets[i] : sample.tokens[i + 1], is_target);
    }
  }
  sample.text = text.finish();
  return sample;
}

}  // namespace quaver
