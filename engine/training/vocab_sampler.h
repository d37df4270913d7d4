#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/config/config.h"
#include "kernels/device.h"
#include "layers/models/batch.h"

namespace quaver {

// The ids among which a pass takes its softmax, and its targets as places among them.
struct Candidates {
  std::vector<int32_t> ids;
  std::vector<int32_t> targets;
};

// Every target, and then other ids spread over the vocabulary, from a start that `draw` picks. There are none
// if more than `count` targets differ.
std::optional<Candidates> draw_candidates(std::span<const int32_t> targets, int64_t vocab, int64_t count,
                                          uint64_t draw);

// train.sampled_vocab: most steps of a run score only some of the vocabulary, which is larger than that.
class VocabSampler {
 public:
  VocabSampler(Device& device, const Config& config, const BatchLayout& layout, bool flat);

  // For the micro-batch from sample `first`, which is the step's `global_first`. It replaces the pass's
  // `targets` and returns its ids, or returns nothing if the pass scores them all.
  Tensor upload(Device& device, const Batch& batch, int64_t first, int64_t global_first, int64_t steps_done,
                const Tensor& targets);

 private:
  Tensor ids_;
  int64_t vocab_;
  int64_t sequence_;
  int64_t sampled_steps_;
  uint64_t key_;
  bool warned_ = false;
};

}  // namespace quaver
