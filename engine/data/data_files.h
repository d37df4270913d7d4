#pragma once

#include <memory>

#include "engine/config/config.h"
#include "engine/data/account.h"
#include "engine/data/corpus.h"
#include "engine/data/splits.h"
#include "engine/tokenizers/tokenizer.h"

// From the entries of a config to corpora.
namespace quaver::data {

struct ChosenFiles {
  std::vector<Paths> training;  // of each entry of data.train
  Paths validation;
};

// No file is in both, unless it is all that an entry of data.train has; a warning names it either way.
// With no data.validation, the validation splits of the folders stand for it. `account` gets the files and
// the choices.
ChosenFiles choose_files(const DataConfig& data, DataAccount& account);

// The plain text of `files` as one corpus and their prompts as another, if they have each.
std::vector<std::shared_ptr<const Corpus>> open_corpora(const Paths& files, const Config& config,
                                                        const Tokenizer& tokenizer, Notes& notes);

}  // namespace quaver::data
