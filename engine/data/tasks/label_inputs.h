#pragma once

#include "engine/data/tasks/objective.h"

namespace quaver::data {

// What a classifier or a tagger reads of one record.
struct LabelInput {
  std::vector<int32_t> ids;  // at most a sequence
  int64_t second = 0;        // where the second text of a pair starts, or else the end
  // Where each word starts, or -1 if it has no token or lies past the cut.
  std::vector<int32_t> word_starts;
  bool is_cut = false;
};

// Encodes texts and words as `transformers` does for these tasks. A cut keeps the template's closing tokens.
// Each InputError has the cause alone.
class LabelInputs {
 public:
  LabelInputs(const Config& config, const Tokenizer& tokenizer);

  LabelInput of_text(std::string text, const std::optional<std::string>& pair = {}) const;
  LabelInput of_words(const std::vector<std::string>& words) const;

  // Writes all but the targets over a blank row.
  void place(const LabelInput& input, const Row& row) const;

 private:
  std::vector<int32_t> encoded(std::string text) const;
  // The tokens of a sequence that are left for the texts.
  int64_t room(bool is_pair) const;

  const Tokenizer& tokenizer_;
  int64_t sequence_;
  int64_t vocab_;
  bool has_types_ = false;
  bool reads_last_;  // a decoder's label comes from its last token that is not padding
  bool escapes_;
  bool spaces_words_;
  std::vector<int32_t> before_, between_, after_;
};

}  // namespace quaver::data
