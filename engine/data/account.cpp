#include "engine/data/account.h"

#include <utility>

#include "core/log.h"
#include "core/units.h"
#include "engine/data/dataset.h"
#include "engine/data/file_list.h"

namespace quaver {
namespace {

void log_part(const char* title, const DataAccount::Part& part, const Config& config) {
  if (part.files.empty()) return;
  for (const std::string& choice : part.choices) log::info("{}: {}", title, choice);
  if (const std::string fields = part.notes.describe_fields(); !fields.empty())
    log::info("{}: {}", title, fields);
  const SampleTally& tally = part.tally;
  std::string line = data::describe_files(part.files);
  if (part.notes.records > 0) line += fmt::format(", {} records", part.notes.records);
  // The other tasks hide a share of plain text.
  const bool hides = config.model.task != Task::next_token && !config.model.has_labels() &&
                     tally.answer_tokens == tally.tokens;
  const double share = static_cast<double>(tally.answer_tokens) / static_cast<double>(tally.tokens);
  line += fmt::format(", {} tokens, {:.0f}% of them targets", format_count(static_cast<double>(tally.tokens)),
                      100 * (hides ? config.data.mask_rate : share));
  for (const auto& [count, what] : {std::pair{tally.cut, "cut"},
                                    {tally.dropped, "dropped"},
                                    {part.notes.empty_records, "empty"},
                                    {part.notes.bad_records, "skipped as bad"}}) {
    if (count > 0) line += fmt::format("; {} {}", count, what);
  }
  log::info("{}: {}", title, line);
}

}  // namespace

SampleTally& SampleTally::operator+=(const SampleTally& other) {
  tokens += other.tokens;
  answer_tokens += other.answer_tokens;
  cut += other.cut;
  dropped += other.dropped;
  return *this;
}

void log_account(const Dataset& dataset, const Config& config, double epochs) {
  const DataAccount& account = dataset.account();
  log_part("Training data", account.training, config);
  log_part("Validation data", account.validation, config);
  if (account.training.files.empty()) return;
  log::info("{} samples to train on and {} {}; {} steps make {:.3g} epochs", dataset.samples_per_epoch(),
            dataset.validation_samples(), account.validation.files.empty() ? "held out" : "to validate on",
            config.train.steps, epochs);
}

}  // namespace quaver
