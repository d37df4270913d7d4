#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/report/records.h"

namespace quaver {

// The run folder that `file` lies in, if it is the config.yaml of a run or of one of its checkpoints.
std::optional<std::filesystem::path> run_of_config(const std::filesystem::path& file);

// The files of a run other than its checkpoints. It holds the folder's lock while it lives, and until
// `begin` leaves every file as it found it.
class RunFolder {
 public:
  // Creates the folder. Throws InputError if another run holds it, or if it is not a run folder and
  // has files that a run would overwrite.
  explicit RunFolder(const std::filesystem::path& path);
  ~RunFolder();

  const std::filesystem::path& path() const;
  std::filesystem::path checkpoints() const { return path() / "checkpoints"; }

  // Writes config.yaml and drops every record later than `resumed_step`, which is 0 for a new run.
  // It must come before any record.
  void begin(const std::string& config_yaml, int64_t resumed_step);
  // The seconds of training on record at that step.
  double elapsed_before() const;

  void record_step(const StepMetrics& metrics);
  // Does nothing if this step's evaluation is on record from before a resume.
  void record_evaluation(int64_t step, float val_loss, std::optional<float> accuracy = {},
                         std::optional<float> f1 = {});
  // A line takes some 90 bytes a tensor, so a few hundred calls a run are a sensible number.
  void record_scales(int64_t step, const std::vector<ScaleHealth>& scales);

  // Puts all records on disk. Call it before saving a checkpoint, so that none of its steps is missing.
  void sync();
  // Writes report.html from the records so far. It reads them all.
  void write_report();
  // Whether report.html is no older than the records.
  bool has_current_report() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace quaver
