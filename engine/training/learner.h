#pragma once

#include <map>
#include <memory>
#include <optional>
#include <tuple>

#include "distributed/sharding.h"
#include "distributed/tensor_group.h"
#include "engine/config/config.h"
#include "engine/training/feeder.h"
#include "engine/training/vocab_sampler.h"
#include "layers/models/model.h"
#include "optim/optimizer.h"
#include "optim/weight_average.h"

namespace quaver {

enum class Purpose : uint8_t { train, infer, generate };  // generate is infer with a KeyCache

// The ZeRO level in effect. O3 shards the masters, so it is at least 1 there.
int sharding_level(const Config& config);

// A model on a device, with its optimizer if it trains. It turns batches into steps and losses.
// On several ranks all make the same calls, and each passes an equally large share of a batch: that of
// its place in `mesh().data`. A share is a whole number of micro-batches, unless its passes are flat.
class Learner {
 public:
  // The device's arena must exist. The weights start at zero: initialise or load them. Without `connect`,
  // collectives are only counted.
  Learner(const Config& config, const BatchLayout& layout, Purpose purpose, int64_t micro_batch,
          std::unique_ptr<Device> device, const World& world = {}, const Connect& connect = {});
  Learner(const Learner&) = delete;
  Learner& operator=(const Learner&) = delete;

  // Draws the weights from the seed.
  void initialize();
  // Call it after writing the master weights, and the scales too if there are saved ones.
  void weights_changed();

  // One optimizer step over `batch`. If the recipe calibrates and the scales are not primed yet, the first
  // micro-batch or all flat passes run once more to set them. The parameters' gradient hooks run in the last
  // pass, or at ZeRO 2 and 3 in every one; a pass that runs a caller's hooks is no graph.
  StepState train(const Batch& batch);
  // Does the one-off work of the first steps on one rank, and changes no result: on a GPU, kernels are timed,
  // plans built and graphs recorded.
  void warm_up(const Batch& batch);
  // `train`, op by op instead of from the recorded graphs, with the time of each.
  std::vector<OpProfile> profile(const Batch& batch);
  // Adds the gradients of the batch's mean loss to the parameters', and updates nothing.
  void accumulate(const Batch& batch);

  // The loss summed over the targets of `batch`.
  double summed_loss(const Batch& batch);
  // For model.task: Model::logits of each of those targets, in their order.
  std::vector<float> target_logits(const Batch& batch);
  // [count, vocabulary] for the first micro-batch; see Model::logits.
  std::vector<float> logits(const Batch& batch, int64_t first, int64_t count = 1);
  std::vector<float> first_logits(const Batch& batch, const std::vector<int32_t>& lengths, KeyCache& cache);
  std::vector<float> next_logits(KeyCache& cache, const std::vector<int32_t>& tokens);

  // Makes the next steps those of a run under way: its scales are primed, and fp8.calibrate_steps is over.
  void skip_calibration();
  // Makes them those of a new run again, with so many measuring updates.
  void repeat_calibration(int64_t measuring_updates);
  // Makes the next steps score the whole vocabulary. Returns whether the config has steps that do not.
  bool stop_sampling_vocab() {
    samples_vocab_ = false;
    return sampler_.has_value();
  }
  // The run's first updates, whose steps measure their scales and run op by op.
  int64_t measuring_updates() const { return measuring_updates_; }

  StepState state();
  void restore_state(const StepState& state);

  Device& device() { return *device_; }
  const World& world() const { return mesh_.all; }
  const Mesh& mesh() const { return mesh_; }
  // What this rank has sent since the last call.
  Traffic take_traffic();
  Model& model() { return model_; }
  const Model& model() const { return model_; }
  const std::optional<Optimizer>& optimizer() const { return optimizer_; }
  const std::optional<WeightAverage>& average() const { return average_; }
  const BatchLayout& layout() const { return layout_; }
  DType dtype() const { return dtype_; }
  int64_t micro_batch() const { return feeder_->padded().sequences.samples; }
  const Feeder& feeder() const { return *feeder_; }
  // The training passes so far that were the first or second of their size. A GPU times kernels in the first,
  // and records a graph in the second.
  int64_t cold_passes() const { return cold_passes_; }

 private:
  struct RecordedPass {
    std::function<void()> run;
    int64_t runs = 0;
  };

  Step step_for(Phase phase, const Tensor& state) const;
  bool wants_calibration() const;
  bool measures_scales() const { return updates_done_ < measuring_updates_; }
  void calibrate(const Batch& batch, std::span<const PassPlan> plans, int64_t targets);
  // The number of targets in all ranks' shares of a batch.
  int64_t step_targets(const Batch& batch) const;
  std::vector<PassPlan> cut(const Batch& batch, Phase phase);
  // Whether a dry run shows that flat passes of this size fit the arena.
  bool has_room_for(const PassRows& rows) const;
  void upload(const Batch& batch, const PassPlan& plan, int64_t targets);
  void upload_for_training(const Batch& batch, const PassPlan& plan, int64_t targets);
  RecordedPass& recorded_pass(const PassRows& rows, PassDuties duties);
  // Of each pass. They take over the weights that lag.
  std::vector<PassDuties> deal_duties(std::size_t passes, bool ends_step);
  // Whether all data-parallel ranks would record and replay the same graphs around their collectives.
  bool exchange_alike(std::span<const PassPlan> plans, std::span<const PassDuties> duties) const;
  void add_gradients(const Batch& batch, bool ends_step);
  void forward_backward(Phase phase, PassDuties duties);
  void gather_lagging_weights();
  void update();
  void average_weights();

  std::unique_ptr<Device> device_;  // first, so that it outlives every tensor
  Mesh mesh_;
  DataLinks data_links_;
  std::unique_ptr<Communicator> tensor_communicator_;
  std::unique_ptr<TensorGroup> tensor_group_;  // if several ranks share each layer
  Config config_;
  BatchLayout layout_;
  DType dtype_;
  Recompute recompute_;
  int64_t recompute_layers_;
  uint64_t seed_;
  Model model_;
  std::optional<Sharding> sharding_;  // if several ranks train on different samples
  std::optional<Optimizer> optimizer_;
  std::optional<WeightAverage> average_;
  std::optional<Feeder> feeder_;
  std::optional<VocabSampler> sampler_;
  bool samples_vocab_ = true;
  DeviceBatch pass_;   // the last that was uploaded
  Tensor candidates_;  // of that pass, if it trains
  Tensor batch_state_;
  Tensor evaluation_state_;
  int64_t steps_done_ = 0;
  int64_t updates_done_ = 0;
  int64_t measuring_updates_ = 0;
  int64_t cold_passes_ = 0;
  // By size, whether it has candidates, and duties.
  std::map<std::tuple<PassRows, bool, PassDuties>, RecordedPass> recorded_passes_;
  bool weights_lag_ = false;  // the last update's shards are not all gathered yet
  bool warming_up_ = false;
  std::function<void()> recorded_update_;
};

}  // namespace quaver
