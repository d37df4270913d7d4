#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "engine/config/config_file.h"
#include "engine/training/placement.h"

namespace quaver::test {

using Settings = std::vector<std::string>;

inline Settings operator+(Settings first, const Settings& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// Two FP32 layers, with weights large enough for every token and position to matter.
inline Config tiny_config(const std::string& family, const Settings& settings) {
  const Settings own = family == "t5" ? Settings{"data.target_sequence=12"} : Settings{};
  return parse_config(R"(
run: {device: cpu}
model: {layers: 2, hidden: 32, heads: 2, ffn: 48, init_std: 0.2}
data: {sequence: 16}
train: {batch: 1, micro_batch: 1}
optimizer: {lr: 1e-2, warmup: 0}
precision: {dtype: fp32}
fp8: {enabled: false}
)",
                      "tiny.yaml", Settings{"model.family=" + family} + own + settings);
}

inline std::unique_ptr<Learner> tiny_learner(const std::string& family, const Settings& settings,
                                             Purpose purpose) {
  const Config config = tiny_config(family, settings);
  const BatchLayout layout{config.data.sequence, config.data.target_sequence, config.data.predictions,
                           family == "bert" || family == "t5"};
  std::unique_ptr<Learner> learner = place_learner(config, layout, purpose).learner;
  learner->initialize();
  return learner;
}

// An encoder's samples end in padding.
inline Batch random_batch(const Learner& learner) {
  Batch batch = blank_batch(learner.layout(), learner.micro_batch());
  std::mt19937 random(1);
  for (std::vector<int32_t>* ids : {&batch.tokens, &batch.decoder_tokens, &batch.targets}) {
    for (int32_t& id : *ids) id = static_cast<int32_t>(random() % 256);
  }
  for (int32_t& length : batch.lengths) length -= 3;
  for (int32_t& position : batch.predicted) position = static_cast<int32_t>(random() % 8);
  return batch;
}

// Relative to the length of `expected`.
inline double distance(const std::vector<float>& actual, const std::vector<float>& expected) {
  double error = 0;
  double size = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    error += std::pow(actual.at(i) - expected[i], 2);
    size += std::pow(expected[i], 2);
  }
  return std::sqrt(error / size);
}

}  // namespace quaver::test
