#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "core/portable.h"

namespace quaver {

struct StepMetrics {
  int64_t step = 0;  // from 1
  float loss = 0;
  float grad_norm = 0;
  float lr = 0;
  float tokens_per_s = 0;
  bool skipped = false;
};

// The state of one FP8 tensor's delayed scale, after a step.
struct ScaleHealth {
  std::string name;  // "layers.3.mlp.up.input", ".weight" or ".grad"
  float scale = 1;
  float range_used = 0;  // the step's amax times the scale it was cast with, over the largest FP8 value
};

// The files of a run other than its checkpoints. It holds the folder's lock while it lives.
class RunFolder {
 public:
  // Creates the folder. Throws InputError if another run holds it.
  explicit RunFolder(const std::filesystem::path& path);
  ~RunFolder();

  const std::filesystem::path& path() const;
  std::filesystem::path checkpoints() const { return path() / "checkpoints"; }

  // Writes config.yaml and drops every record later than `resumed_step`, which is 0 for a new run.
  void begin(const std::string& config_yaml, int64_t resumed_step);

  void record_step(const StepMetrics& metrics);
  void record_evaluation(int64_t step, float val_loss);
  void record_scales(int64_t step, const std::vector<ScaleHealth>& scales);

  // Puts all records on disk. Call it before saving a checkpoint, so that none of its steps is missing.
  void sync();
  void write_report();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace quaver
