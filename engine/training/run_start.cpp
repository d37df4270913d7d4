#include "engine/training/run_start.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/error.h"
#include "core/log.h"
#include "engine/config/config_file.h"
#include "engine/config/saved_model.h"
#include "engine/config/schedule.h"
#include "engine/training/data_fingerprints.h"
#include "engine/training/run_length.h"
#include "engine/training/verification.h"

namespace quaver {
namespace {

// Whether a key says how a run is carried out or watched, and not what it computes.
bool is_incidental(const std::string& key) {
  constexpr std::string_view kPrefixes[] = {"run.",
                                            "parallel.",
                                            "data.cache",
                                            "data.check_tokens",
                                            "data.tokenizer",
                                            "model.mask_file",
                                            "train.micro_batch",
                                            "train.eval_",
                                            "train.checkpoint_every",
                                            "train.keep",
                                            "train.recompute",
                                            "train.stop_at",
                                            "train.head_chunk",
                                            "train.max_skipped_in_a_row",
                                            "train.sample_"};
  return std::ranges::any_of(kPrefixes, [&](std::string_view prefix) { return key.starts_with(prefix); });
}

// The checkpoint has a copy of its tokenizer, so neither a move nor a new file at the old path deceives.
std::optional<std::string> tokenizer_conflict(const Checkpoint& checkpoint, const Config& saved,
                                              const Config& now) {
  const bool were_bytes = saved.data.tokenizer == "bytes";
  const bool are_bytes = now.data.tokenizer == "bytes";
  if (were_bytes || are_bytes) {
    if (were_bytes == are_bytes) return std::nullopt;
  } else if (load_tokenizer(config_of(checkpoint))->fingerprint() == load_tokenizer(now)->fingerprint()) {
    return std::nullopt;
  }
  return fmt::format("data.tokenizer: was {}{}, now {}{}", saved.data.tokenizer,
                     were_bytes ? "" : fmt::format(", of which {} has a copy", checkpoint.folder.string()),
                     now.data.tokenizer,
                     were_bytes || are_bytes ? "" : ", whose files differ from that copy");
}

void require_fit(const Checkpoint& checkpoint, const Config& saved, const Config& now) {
  std::vector<std::string> conflicts = resume_conflicts(saved, now);
  if (const auto conflict = tokenizer_conflict(checkpoint, saved, now)) conflicts.push_back(*conflict);
  if (conflicts.empty()) return;
  throw InputError(
      "the config does not fit {}, so nothing was trained:\n  {}\nRestore these settings, or start afresh in "
      "another run.dir.",
      checkpoint.folder.string(), fmt::join(conflicts, "\n  "));
}

// A checkpoint from before there was such a file had one batch size throughout, and kept no fingerprints.
Progress progress_of(const Checkpoint& checkpoint, const Config& config, const Dataset& data) {
  if (checkpoint.contains(kProgressFile)) return read_progress(checkpoint.file(kProgressFile));
  const int64_t samples = checkpoint.step * config.train.batch;
  return {.samples = samples, .tokens = tokens_in_first(samples, data)};
}

void report_changes(const RunStart& start, const Config& saved, const Config& now,
                    const std::vector<DataFingerprint>& data_now) {
  const bool knows_data = !start.progress.data.empty();
  const std::vector<std::string> files = changed_files(knows_data ? start.progress.data : data_now, data_now);
  std::vector<std::string> keys;
  bool is_other_experiment = !files.empty();
  for (const ChangedKey& key : changed_keys(saved, now)) {
    // A run records the micro-batch that `auto` chose.
    if (key.name == "train.micro_batch" && !now.train.micro_batch) continue;
    keys.push_back(key.text);
    const bool is_data_path = key.name == "data.train" || key.name == "data.validation";
    is_other_experiment = is_other_experiment || !(is_incidental(key.name) || (is_data_path && knows_data));
  }
  if (start.step() >= last_step_of(now) && is_other_experiment) {
    keys.insert(keys.end(), files.begin(), files.end());
    throw InputError(
        "nothing was trained: the run in {} is at step {} already, and differs from this one:\n  {}\nGive a "
        "new "
        "experiment its own run.dir, or make this run longer to go on from there.",
        now.run.dir.string(), start.step(), fmt::join(keys, "\n  "));
  }
  if (!keys.empty()) log::info("Changed since step {}:\n  {}", start.step(), fmt::join(keys, "\n  "));
  if (!files.empty()) {
    log::warn("the data differs from that of step {}, so some samples may be skipped or read again: {}",
              start.step(), fmt::join(files, "; "));
  }
}

RunStart start_on_first_rank(Config& config, const Dataset& data, std::optional<Checkpoint> newest) {
  Progress fresh = fingerprint_data(config, data.account());
  RunStart start{std::move(newest)};
  if (!start.checkpoint) {
    settle_steps(config, data);
    warn_of_pretraining_defaults(config, data);
    return {.progress = std::move(fresh)};
  }
  const Config saved = load_config(start.checkpoint->file(kConfigFile));
  require_fit(*start.checkpoint, saved, config);
  Progress& progress = start.progress = progress_of(*start.checkpoint, config, data);
  settle_steps(config, data, {start.step(), progress.samples, progress.tokens});
  report_changes(start, saved, config, fresh.data);
  if (progress.yardstick != fresh.yardstick) progress.lowest.reset();
  progress.yardstick = fresh.yardstick;
  progress.data = std::move(fresh.data);
  return start;
}

}  // namespace

int64_t last_step_of(const Config& config) {
  return std::min(config.train.steps, config.train.stop_at.value_or(config.train.steps));
}

RunStart start_run(Config& config, const Dataset& data, const RunFolder* folder, const World& world) {
  constexpr const char* kAwaited = "the first rank to find the checkpoint";
  std::optional<Checkpoint> newest =
      find_checkpoint_together(world, folder != nullptr ? folder->checkpoints() : "", restore_frozen_file);
  RunStart start = folder != nullptr ? start_on_first_rank(config, data, std::move(newest)) : RunStart{};
  set_steps(config, world.gather(config.train.steps, kAwaited).front());
  start.progress = parse_progress(world.broadcast(format_progress(start.progress), kAwaited), kProgressFile);
  Checkpoint checkpoint = start.checkpoint.value_or(Checkpoint{});
  checkpoint.folder = world.broadcast(checkpoint.folder, kAwaited);
  if (checkpoint.folder.empty()) return start;
  checkpoint.step = world.gather(checkpoint.step, kAwaited).front();
  checkpoint.files.resize(world.gather(checkpoint.files.size(), kAwaited).front());
  for (std::string& file : checkpoint.files) file = world.broadcast(file, kAwaited);
  start.checkpoint = std::move(checkpoint);
  return start;
}

}  // namespace quaver
