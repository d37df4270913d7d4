#pragma once

#include <memory>

#include "layers/heads/head.h"
#include "layers/lora.h"
#include "layers/models/device_batch.h"
#include "layers/models/stack.h"

namespace quaver {

// Any family: one stack, or an encoder and a decoder, and the head of its task.
class Model {
 public:
  // Declares parameters and scales, and touches no device. `head_chunk` is TokenHead's. With `peers`, it
  // holds this rank's piece of each attention block and MLP and of the vocabulary, and all of the rest.
  Model(const ModelSpec& spec, const BatchLayout& layout, const Recipe& recipe, int64_t head_chunk = 0,
        const Peers* peers = nullptr);
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  // Leaves the weights at zero: initialise or load them, then call `parameters().refresh` and
  // `refresh_adapters`.
  void allocate(Device& device, Precision precision, bool with_gradients);

  // Adds the batch's summed loss to the step's state, and while training, its gradients to the parameters'.
  void run(const Step& step, const DeviceBatch& batch) const;
  // The logits of rows [first, first + count) among those that have a target. For evaluation only.
  Tensor logits(const Step& step, const DeviceBatch& batch, int64_t first, int64_t count) const;
  // A causal model fills `cache` with the first `lengths` tokens of each sample, and returns the logits
  // [samples, vocabulary] that follow.
  Tensor first_logits(const Step& step, const DeviceBatch& batch, const std::vector<int32_t>& lengths,
                      KeyCache& cache) const;
  // The same after one more token for each, for which the cache has room. `batch` is the one that filled it.
  // With a relative bias, all samples must be equally long.
  Tensor next_logits(const Step& step, const DeviceBatch& batch, KeyCache& cache,
                     const std::vector<int32_t>& tokens) const;

  // Of every LoRA pair; see Adapter.
  void refresh_adapters(Device& device);
  void fuse_adapters(Device& device);
  void unfuse_adapters(Device& device);

  const ModelSpec& spec() const { return spec_; }
  ParameterStore& parameters() { return parameters_; }
  const ParameterStore& parameters() const { return parameters_; }
  ScaleTable& scales() { return scales_; }
  const ScaleTable& scales() const { return scales_; }
  // The linear layers that stay wide because a width is no multiple of 16.
  const std::vector<std::string>& unaligned_linears() const { return unaligned_; }

 private:
  struct Saved {
    Stack::Saved encoder;
    Stack::Saved stack;
    StackInputs encoder_inputs;
    StackInputs stack_inputs;
  };

  // The head's input.
  Tensor features(const Step& step, const DeviceBatch& batch, Saved& saved, KeyCache* cache = nullptr) const;

  ModelSpec spec_;
  ParameterStore parameters_;
  ScaleTable scales_;
  std::optional<Stack> encoder_;  // only beside a decoder
  std::optional<Stack> stack_;    // the one that feeds the head
  std::unique_ptr<Head> head_;
  Unit* head_unit_ = nullptr;
  std::vector<std::string> unaligned_;
  std::vector<std::shared_ptr<Adapter>> adapters_;
};

}  // namespace quaver
