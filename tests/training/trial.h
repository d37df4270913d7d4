#pragma once

#include <gmock/gmock.h>

#include <map>

#include "engine/training/learner.h"

namespace quaver::test {

// Each is "section.key=value", and a later one wins.
using Settings = std::vector<std::string>;
Settings operator+(Settings first, const Settings& second);

struct Variant {
  std::string name;
  Settings settings;
};
void PrintTo(const Variant& variant, std::ostream* out);

// Every family whose passes differ from the others', with grouped heads where it has them, and both versions
// of T5.
std::vector<Variant> families();
// The family's settings with GELU for ReLU, whose slope jumps: an error of e in its input changes its
// gradient by about sqrt(e), which would hide faults in any type but FP32.
Settings smooth(const Variant& family);

// A GPT of two layers and width 32, in FP32 on the CPU with no dropout, unless `settings` say otherwise.
Config tiny_config(const Settings& settings);

// Values by name: a matrix's parts one by one, and a vector whole, since the keys' bias alone has a
// gradient of zero. There is no padding.
using Values = std::map<std::string, std::vector<float>>;

// |actual - expected| / |expected|. It is 0 if they are equal, and NaN if either is not finite.
double relative_error(const std::vector<float>& actual, const std::vector<float>& expected);
// The factor that takes `expected` nearest to `actual`. Errors that have no bias average out in it.
double slope(const std::vector<float>& actual, const std::vector<float>& expected);
// Holds each tensor to `tolerance`; 0 asks for equal values.
void expect_close(const Values& actual, const Values& expected, double tolerance);

struct Pass {
  double loss = 0;  // the mean over the targets
  Values gradients;
};

constexpr int32_t kSecondDocument = 5;

// A learner with random weights, biases and norms included, and random batches for it.
class Trial {
 public:
  // On `device`, which has no arena yet, or else on the config's.
  explicit Trial(const Settings& settings, std::unique_ptr<Device> device = nullptr);

  // Depends only on the index and the config's shapes. BERT's and T5's samples are padded, and an
  // isolated one holds two documents, the second from token kSecondDocument on.
  Batch batch(int64_t index = 0) const;
  // Forward and backward with the next step's dropout. It leaves no gradient or loss behind.
  Pass pass(const Batch& batch) const;
  Pass pass() const { return pass(batch()); }
  // Takes steps on the next batches, and returns each one's loss and gradient norm.
  std::vector<float> train(int64_t steps) const;

  // A part of a parameter, by its name.
  std::vector<float> read(const std::string& name) const;
  // Multiplies the parts whose names match a shell pattern.
  void multiply(const std::string& pattern, float factor) const;

  Values weights() const;
  // The weights, the moments, and the scales with their amaxes and histories.
  Values state() const;

  Learner& learner() const { return *learner_; }
  Device& device() const { return learner_->device(); }
  ScaleTable& scales() const { return learner_->model().scales(); }
  std::deque<Parameter>& parameters() const { return learner_->model().parameters().all(); }
  Parameter& parameter(const std::string& name) const;
  const Config& config() const { return config_; }

 private:
  void add_values(Values& values, const Parameter& parameter, const Tensor& whole,
                  const std::string& suffix = {}) const;

  Config config_;
  std::unique_ptr<Learner> learner_;
};

}  // namespace quaver::test
