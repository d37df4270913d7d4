#include "engine/data/data_files.h"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <set>

#include "core/log.h"
#include "engine/data/file_formats.h"
#include "engine/data/file_list.h"
#include "engine/data/padding.h"
#include "engine/data/token_cache.h"

namespace quaver::data {
namespace {

namespace fs = std::filesystem;

// An objective that hides tokens writes the tokenizer's special ids, so the data must be that tokenizer's
// too.
IdLimit id_limit(const Config& config, const Tokenizer& tokenizer) {
  if (config.model.task == Task::next_token) return {config.model.vocab, "model.vocab"};
  if (config.model.vocab < tokenizer.vocab_size()) {
    throw InputError("model.vocab is {}, but data.tokenizer ({}) has {} ids with its special tokens",
                     config.model.vocab, config.data.tokenizer, tokenizer.vocab_size());
  }
  return {tokenizer.vocab_size(), "the size of data.tokenizer"};
}

// Two copies of one tokenizer can differ in fingerprint, and a decoder can train without knowing its
// tokenizer, so only another size proves a mistake.
void check_tokenizer(const TokenFile& file, const DataConfig& data, const Tokenizer& tokenizer) {
  const TokenView& view = file.view();
  if (!view.tokenizer || view.tokenizer == tokenizer.fingerprint()) return;
  const bool is_bytes = data.tokenizer == "bytes";
  if (is_bytes && view.tokenizer == load_tokenizer("bytes")->fingerprint()) return;
  if (!is_bytes && view.tokenizer_vocab != tokenizer.vocab_size()) {
    throw InputError("{}: the shard was made with a tokenizer of {} ids, but data.tokenizer ({}) has {}",
                     file.name(), view.tokenizer_vocab, data.tokenizer, tokenizer.vocab_size());
  }
  log::warn("{}: the shard may come from another tokenizer than data.tokenizer ({})", file.name(),
            data.tokenizer);
}

std::vector<TokenFile> open_files(const Paths& paths, const Config& config, const Tokenizer& tokenizer,
                                  Notes& notes) {
  const DataConfig& data = config.data;
  const IdLimit limit = id_limit(config, tokenizer);
  std::vector<TokenFile> files;
  for (auto first = paths.begin(); first != paths.end();) {
    const FileKind kind = kind_of(*first);
    auto last = first + 1;
    // Text files may be many and small, so neighbours share a shard.
    while (kind == FileKind::text && last != paths.end() && kind_of(*last) == kind) ++last;
    if (kind == FileKind::tokens) {
      files.push_back(without_padding({*first, data.token_bytes, limit, first->string()}, *first, config,
                                      tokenizer, limit));
    } else {
      CachedTokens tokens = tokens_of_text({first, last}, config, tokenizer, limit);
      tokens.notes.warn(tokens.file.name());
      notes.merge(tokens.notes);
      files.push_back(std::move(tokens.file));
    }
    const TokenFile& file = files.back();
    if (file.size() == 0) throw InputError("{}: the file is empty: it has no tokens", file.name());
    check_tokenizer(file, data, tokenizer);
    if (data.check_tokens) file.check_ids();
    first = last;
  }
  return files;
}

// The same however the path is spelled or linked.
std::pair<dev_t, ino_t> identity_of(const fs::path& file) {
  struct stat status {};
  stat(file.c_str(), &status);
  return {status.st_dev, status.st_ino};
}

void leave_out_validation(FileList& training, const Paths& validation) {
  std::set<std::pair<dev_t, ino_t>> held;
  for (const fs::path& file : validation) held.insert(identity_of(file));
  Paths kept, shared;
  for (const fs::path& file : training.taken)
    (held.contains(identity_of(file)) ? shared : kept).push_back(file);
  if (shared.empty()) return;
  if (kept.empty()) {
    log::warn("{}: in both data.train and data.validation, so the validation loss is one on trained text",
              name_files(shared));
    return;
  }
  log::warn("{}: in data.validation, and so left out of training", name_files(shared));
  training.taken = std::move(kept);
  training.left.insert(training.left.end(), shared.begin(), shared.end());
}

void enter(const FileList& list, DataAccount::Part& part) {
  part.files.insert(part.files.end(), list.taken.begin(), list.taken.end());
  if (std::string choice = list.describe(); !choice.empty()) part.choices.push_back(std::move(choice));
}

}  // namespace

ChosenFiles choose_files(const DataConfig& data, DataAccount& account) {
  bool has_subset = false;
  for (const fs::path& entry : data.validation) {
    const FileList list = list_files(entry, data, Use::validation);
    has_subset = has_subset || list.is_subset;
    enter(list, account.validation);
  }
  ChosenFiles chosen;
  Paths& validation = account.validation.files;
  for (const fs::path& entry : data.train) {
    FileList list = list_files(entry, data, data.validation.empty() ? Use::both : Use::training);
    has_subset = has_subset || list.is_subset;
    validation.insert(validation.end(), list.validation.begin(), list.validation.end());
    leave_out_validation(list, validation);
    enter(list, account.training);
    chosen.training.push_back(std::move(list.taken));
  }
  if (data.subset && !has_subset)
    throw InputError("data.subset is {}, and no folder of the data has such a subset", *data.subset);
  chosen.validation = validation;
  return chosen;
}

std::vector<std::shared_ptr<const Corpus>> open_corpora(const Paths& files, const Config& config,
                                                        const Tokenizer& tokenizer, Notes& notes) {
  std::array<std::vector<TokenFile>, 2> kinds;
  for (TokenFile& file : open_files(files, config, tokenizer, notes)) {
    kinds[file.view().has_prompts ? 1 : 0].push_back(std::move(file));
  }
  std::optional<int64_t> delimiter = config.data.delimiter;
  if (!delimiter) delimiter = tokenizer.special().eos ? tokenizer.special().eos : tokenizer.special().sep;
  std::vector<std::shared_ptr<const Corpus>> corpora;
  for (std::vector<TokenFile>& kind : kinds) {
    if (!kind.empty())
      corpora.push_back(std::make_shared<Corpus>(std::move(kind), delimiter, config.data.isolate));
  }
  return corpora;
}

}  // namespace quaver::data
