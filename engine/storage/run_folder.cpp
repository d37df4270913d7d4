#include "engine/storage/run_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <optional>

#include "core/log.h"
#include "engine/io/file.h"
#include "engine/report/report.h"
#include "engine/report/tensorboard.h"
#include "engine/storage/checkpoint.h"

namespace quaver {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kLockName = ".lock";
constexpr std::string_view kConfigName = "config.yaml";

// Guards against `run.dir: .`, with the user's own config.yaml in it.
void refuse_other_folders(const fs::path& folder) {
  const auto has = [&](std::string_view name) {
    std::error_code ignored;
    return fs::exists(folder / name, ignored);
  };
  if (has(kLockName) || has("checkpoints") || (has(kConfigName) && has(kMetricsName))) return;
  for (const std::string_view name : {kConfigName, kMetricsName, kScalesName, kReportName}) {
    if (!has(name)) continue;
    throw InputError(
        "{} is not a run folder, and a run would overwrite its {}; set run.dir to another folder",
        folder.string(), name);
  }
}

// Through the lock's own descriptor, since closing another can drop the lock on a network file system.
bool write_holder(const Descriptor& lock, const std::string& holder) {
  return ftruncate(lock.number(), 0) == 0 && pwrite(lock.number(), holder.data(), holder.size(), 0) >= 0;
}

// The kernel drops the lock when its process ends, however it ends, so there is no stale lock to clear.
Descriptor take_lock(const fs::path& folder, std::string& last_holder) {
  const fs::path path = folder / kLockName;
  Descriptor lock(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (!lock) throw InputError("cannot write {}: {}", path.string(), std::generic_category().message(errno));
  if (flock(lock.number(), LOCK_EX | LOCK_NB) != 0) {
    if (errno == EWOULDBLOCK) {
      const std::string holder = read_whole_file(path, 4096);
      throw InputError("{} is in use by another run ({}); wait for it, or set run.dir to another folder",
                       folder.string(),
                       holder.empty() ? "just starting" : holder.substr(0, holder.find('\n')));
    }
    log::warn("cannot lock {}: {}; make sure that no other run uses this folder", path.string(),
              std::generic_category().message(errno));
  }
  char host[256] = {};
  gethostname(host, sizeof host - 1);
  std::array<char, 512> last{};
  last_holder.assign(last.data(), std::max<ssize_t>(read(lock.number(), last.data(), last.size()), 0));
  if (!write_holder(lock, fmt::format("process {} on {}\n", getpid(), host))) {
    throw Error("cannot write {}: {}", path.string(), std::generic_category().message(errno));
  }
  return lock;
}

struct Logs {
  OutputFile metrics;
  EventFile events;
  std::optional<OutputFile> scales;  // only FP8 runs have the file
};

}  // namespace

struct RunFolder::State {
  fs::path path;
  Descriptor lock;
  std::optional<Logs> open_logs;
  int64_t evaluated_step = -1;
  double elapsed_before = 0;
  std::string last_holder;

  Logs& logs() {
    if (!open_logs) throw Error("RunFolder::begin must come before any record");
    return *open_logs;
  }
};

std::optional<fs::path> run_of_config(const fs::path& file) {
  if (file.filename() != kConfigName) return std::nullopt;
  std::error_code ignored;
  fs::path folder = fs::absolute(file).parent_path();
  if (is_checkpoint(folder)) {
    folder = fs::weakly_canonical(folder, ignored).parent_path();
    if (folder.filename() != "checkpoints") return std::nullopt;
    folder = folder.parent_path();
  }
  const bool is_run = fs::exists(folder / kLockName, ignored) || fs::exists(folder / kMetricsName, ignored);
  return is_run ? std::optional(folder) : std::nullopt;
}

RunFolder::RunFolder(const fs::path& path) {
  refuse_other_folders(path);
  try {
    create_folder(path);
  } catch (const DiskFullError&) {
    throw;
  } catch (const Error& error) {
    throw InputError("run.dir: {}", error.what());
  }
  state_ = std::make_unique<State>(State{path});
  state_->lock = take_lock(path, state_->last_holder);
}

RunFolder::~RunFolder() {
  if (!state_->open_logs) write_holder(state_->lock, state_->last_holder);
}

const fs::path& RunFolder::path() const { return state_->path; }

void RunFolder::begin(const std::string& config_yaml, int64_t resumed_step) {
  remove_abandoned_files(path());
  state_->evaluated_step = drop_records_after(path() / kMetricsName, resumed_step) ? resumed_step : -1;
  drop_records_after(path() / kScalesName, resumed_step);
  state_->open_logs = Logs{OutputFile(path() / kMetricsName, OutputFile::Mode::append),
                           EventFile(path() / "tensorboard", resumed_step > 0 ? resumed_step + 1 : 0)};
  if (const auto last = last_step_metrics(path() / kMetricsName); last && last->totals)
    state_->elapsed_before = last->totals->elapsed_s;
  write_file_atomically(path() / kConfigName, config_yaml);
}

double RunFolder::elapsed_before() const { return state_->elapsed_before; }

void RunFolder::record_step(const StepMetrics& metrics) {
  Logs& logs = state_->logs();
  logs.metrics.write(format_record(metrics));
  EventFile::Scalars scalars = {{"train/loss", metrics.loss},
                                {"train/grad_norm", metrics.grad_norm},
                                {"train/lr", metrics.lr},
                                {"train/tokens_per_s", metrics.tokens_per_s},
                                {"train/skipped", metrics.skipped ? 1 : 0}};
  if (const auto& totals = metrics.totals) {
    scalars.emplace_back("train/tokens", static_cast<float>(totals->tokens));
    scalars.emplace_back("train/elapsed_s", static_cast<float>(totals->elapsed_s));
    scalars.emplace_back("train/epoch", totals->epoch);
  }
  if (metrics.mfu) scalars.emplace_back("train/mfu", *metrics.mfu);
  logs.events.add(metrics.step, scalars);
}

void RunFolder::record_evaluation(int64_t step, float val_loss, std::optional<float> accuracy,
                                  std::optional<float> f1) {
  Logs& logs = state_->logs();
  if (std::exchange(state_->evaluated_step, step) == step) return;
  logs.metrics.write(format_record(Evaluation{step, val_loss, accuracy, f1}));
  logs.events.add(step, {{"validation/loss", val_loss}});
  if (accuracy) logs.events.add(step, {{"validation/accuracy", *accuracy}});
  if (f1) logs.events.add(step, {{"validation/f1", *f1}});
}

void RunFolder::record_scales(int64_t step, const std::vector<ScaleHealth>& scales) {
  Logs& logs = state_->logs();
  if (scales.empty()) return;
  if (!logs.scales) logs.scales.emplace(path() / kScalesName, OutputFile::Mode::append);
  logs.scales->write(format_record(ScaleSample{step, scales}));
  const auto [least, most] = std::minmax_element(
      scales.begin(), scales.end(),
      [](const ScaleHealth& a, const ScaleHealth& b) { return a.range_used < b.range_used; });
  logs.events.add(step,
                  {{"fp8/min_range_used", least->range_used}, {"fp8/max_range_used", most->range_used}});
}

void RunFolder::sync() {
  Logs& logs = state_->logs();
  logs.metrics.sync();
  logs.events.sync();
  if (logs.scales) logs.scales->sync();
}

bool RunFolder::has_current_report() const {
  std::error_code ignored;  // a missing file has the earliest time
  return fs::last_write_time(path() / kReportName, ignored) >=
         fs::last_write_time(path() / kMetricsName, ignored);
}

void RunFolder::write_report() { write_file_atomically(path() / kReportName, render_report({path()})); }

}  // namespace quaver
