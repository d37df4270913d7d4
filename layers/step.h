#pragma once

#include "layers/layer_spec.h"
#include "layers/lora_spec.h"
#include "params/store.h"

namespace quaver {

class Adapter;

// What layers declare themselves to while a model is built.
struct Builder {
  ParameterStore& parameters;
  ScaleTable& scales;
  bool fp8 = true;  // false while building a layer that the recipe keeps wide
  bool stores_transposes = false;
  uint32_t dropout_sites = 0;
  std::vector<std::string> unaligned;  // linear layers kept wide because a width is no multiple of 16
  LoraSpec lora;
  std::vector<std::shared_ptr<Adapter>> adapters;
  const Peers* peers = nullptr;  // the ranks that share each layer, if there are several

  Parameter& declare(ParameterSpec spec) { return parameters.declare(std::move(spec), peers); }
  uint32_t new_dropout_site() { return dropout_sites++; }
};

// What a pass over one micro-batch needs.
struct Step {
  Device& device;
  DType dtype = DType::bf16;
  Phase phase = Phase::train;
  Recompute recompute = Recompute::none;
  int64_t recompute_layers = INT64_MAX;  // the first of each stack; the others keep everything
  int64_t samples = 1;
  Tensor batch;  // the MicroBatchState
  Tensor state;  // the StepState

  bool training() const { return phase != Phase::evaluate; }
  Tensor new_tensor(int64_t rows, int64_t cols) const { return device.allocate(dtype, rows, cols); }
  void run(const Op& op) const { device.run(op); }
};

// A place in a model that drops elements or whole samples while training.
struct DropoutSite {
  float rate = 0;
  float path_rate = 0;
  uint32_t site = 0;
  int64_t first_col = 0;  // of this rank's piece

  // For a matrix of `rows` rows that holds the step's samples.
  Dropout over(const Step& step, int64_t rows) const {
    if (!step.training()) return {};
    return {rate, path_rate, site, rows / step.samples, step.batch, 0, first_col};
  }
};

}  // namespace quaver
