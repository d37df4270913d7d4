#include "tests/training/trial.h"

#include <fnmatch.h>

#include <cmath>

#include "core/error.h"
#include "core/random.h"
#include "engine/config/config_file.h"
#include "engine/training/placement.h"

namespace quaver::test {
namespace {

BatchLayout layout_of(const DataConfig& data) {
  return {.sequence = data.sequence,
          .target_sequence = data.target_sequence,
          .predictions = data.predictions,
          .padded = data.target_sequence > 0 || data.predictions > 0,
          .isolated = data.isolate};
}

std::unique_ptr<Learner> make_learner(const Config& config, std::unique_ptr<Device> device) {
  const BatchLayout layout = layout_of(config.data);
  if (!device) return place_learner(config, layout, Purpose::train).learner;
  const MemoryPlan plan = plan_memory(config, layout, Purpose::train, h100_memory_limit());
  device->reserve(plan.arena_bytes());
  return std::make_unique<Learner>(config, layout, Purpose::train, plan.micro_batch, std::move(device));
}

}  // namespace

Settings operator+(Settings first, const Settings& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

void PrintTo(const Variant& variant, std::ostream* out) { *out << variant.name; }

std::vector<Variant> families() {
  return {{"gpt", {}},
          {"bert", {"model.family=bert"}},
          {"t5_v1_0", {"model.family=t5", "model.version=v1.0"}},
          {"t5_v1_1", {"model.family=t5"}},
          {"llama", {"model.family=llama", "model.kv_heads=1"}},
          {"internlm", {"model.family=internlm"}},
          {"qwen2", {"model.family=qwen2", "model.kv_heads=1"}},
          {"qwen3", {"model.family=qwen3", "model.kv_heads=1"}},
          {"gemma3", {"model.family=gemma3", "model.window=5", "model.window_layers=[true, false]"}},
          {"olmo2", {"model.family=olmo2", "model.kv_heads=1"}},
          {"gpt_neox", {"model.family=gpt_neox"}},
          {"modernbert", {"model.family=modernbert", "model.window=4"}}};
}

Settings smooth(const Variant& family) {
  const bool relu = tiny_config(family.settings).model.layer.activation == Activation::relu;
  return relu ? family.settings + Settings{"model.activation=gelu_tanh"} : family.settings;
}

Config tiny_config(const Settings& settings) {
  // At this deviation attention is far from uniform, and every branch matters beside the residual.
  return parse_config(R"(
run: {device: cpu}
model: {layers: 2, hidden: 32, heads: 2, ffn: 48, init_std: 0.15}
data: {sequence: 16}
train: {steps: 100, batch: 2, micro_batch: 2}
optimizer: {lr: 1e-3, warmup: 0, schedule: constant}
precision: {dtype: fp32}
fp8: {enabled: false, amax_history_len: 4}
)",
                      "tiny.yaml", settings);
}

double relative_error(const std::vector<float>& actual, const std::vector<float>& expected) {
  if (actual.size() != expected.size()) throw Error("{} values against {}", actual.size(), expected.size());
  double errors = 0;
  double squares = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double value = expected[i];
    errors += (actual[i] - value) * (actual[i] - value);
    squares += value * value;
  }
  return errors == 0 ? 0 : std::sqrt(errors / squares);
}

double slope(const std::vector<float>& actual, const std::vector<float>& expected) {
  double products = 0;
  double squares = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const double value = expected[i];
    products += actual.at(i) * value;
    squares += value * value;
  }
  return products / squares;
}

void expect_close(const Values& actual, const Values& expected, double tolerance) {
  ASSERT_FALSE(expected.empty());
  ASSERT_EQ(actual.size(), expected.size());
  for (const auto& [name, values] : expected)
    EXPECT_LE(relative_error(actual.at(name), values), tolerance) << name;
}

Trial::Trial(const Settings& settings, std::unique_ptr<Device> device)
    : config_(tiny_config(settings)), learner_(make_learner(config_, std::move(device))) {
  learner_->initialize();
  for (const Parameter& parameter : parameters()) {
    if (!parameter.is_vector()) continue;
    for (const Part& part : parameter.parts) {
      std::vector<float> values(part.size);
      const uint64_t key = key_for(2, part.name);
      for (int64_t i = 0; i < part.size; ++i) values[i] = part.mean + 0.1F * random_normal(key, 0, i);
      learner_->device().write_floats(parameter.slice(parameter.master, part), values);
    }
  }
  learner_->weights_changed();
}

Batch Trial::batch(int64_t index) const {
  const BatchLayout& layout = learner_->layout();
  Batch batch = blank_batch(layout, config_.train.batch);
  uint64_t field = 0;
  const auto fill = [&](std::vector<int32_t>& values, int64_t least, int64_t end) {
    ++field;
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] = static_cast<int32_t>(least + random_u64(index, field, i) % (end - least));
  };
  fill(batch.tokens, 0, config_.model.vocab);
  fill(batch.targets, 0, config_.model.vocab);
  fill(batch.decoder_tokens, 0, config_.model.vocab);
  fill(batch.token_types, 0, 2);
  fill(batch.lengths, layout.sequence / 2, layout.sequence);
  fill(batch.predicted, 0, layout.sequence / 2);
  batch.targets[1] = kNoTarget;
  for (int64_t i = 0; i < std::ssize(batch.segments); ++i) {
    const auto place = static_cast<int32_t>(i % layout.sequence);
    batch.segments[i] = place < kSecondDocument ? 0 : 1;
    batch.positions[i] = place - batch.segments[i] * kSecondDocument;
  }
  return batch;
}

void Trial::add_values(Values& values, const Parameter& parameter, const Tensor& whole,
                       const std::string& suffix) const {
  for (const Part& part : parameter.parts) {
    std::vector<float>& all = values[(parameter.is_vector() ? parameter.name : part.name) + suffix];
    const std::vector<float> own = device().read_floats(parameter.slice(whole, part));
    all.insert(all.end(), own.begin(), own.end());
  }
}

Pass Trial::pass(const Batch& batch) const {
  const StepState before = learner_->state();
  learner_->accumulate(batch);
  Pass result{.loss = learner_->state().loss_sum / static_cast<double>(count_targets(batch))};
  for (const Parameter& parameter : parameters()) {
    if (!parameter.grad) continue;
    add_values(result.gradients, parameter, parameter.grad);
    device().run(Zero{parameter.grad});
  }
  for (auto& [name, values] : result.gradients) {
    for (float& value : values) value /= before.loss_scale;
  }
  learner_->restore_state(before);
  return result;
}

std::vector<float> Trial::train(int64_t steps) const {
  std::vector<float> figures;
  for (int64_t step = 0; step < steps; ++step) {
    const StepState state = learner_->train(batch(learner_->state().step));
    figures.insert(figures.end(), {state.loss, state.grad_norm});
  }
  return figures;
}

std::vector<float> Trial::read(const std::string& name) const {
  for (const Parameter& parameter : parameters()) {
    for (const Part& part : parameter.parts) {
      if (part.name == name) return device().read_floats(parameter.slice(parameter.master, part));
    }
  }
  throw Error("no part is called {}", name);
}

void Trial::multiply(const std::string& pattern, float factor) const {
  bool found = false;
  for (const Parameter& parameter : parameters()) {
    for (const Part& part : parameter.parts) {
      if (fnmatch(pattern.c_str(), part.name.c_str(), 0) != 0) continue;
      found = true;
      std::vector<float> values = read(part.name);
      for (float& value : values) value *= factor;
      device().write_floats(parameter.slice(parameter.master, part), values);
    }
  }
  if (!found) throw Error("no part matches {}", pattern);
  learner_->weights_changed();
}

Values Trial::weights() const {
  Values values;
  for (const Parameter& parameter : parameters()) add_values(values, parameter, parameter.master);
  return values;
}

Values Trial::state() const {
  Values values = weights();
  for (const Trained& trained : learner_->optimizer()->trained()) {
    for (const NamedState& named : trained.state)
      add_values(values, *trained.parameter, named.tensor.payload(), " " + named.name);
  }
  if (!scales().delayed()) return values;
  const std::vector<ScaleSlot> slots = device().fetch<ScaleSlot>(scales().slots());
  for (int64_t id = 0; id < std::ssize(slots); ++id) {
    const std::string& name = scales().names()[id];
    values[name + " scale"] = {slots[id].scale, slots[id].scale_inv};
    values[name + " amax"] = {slots[id].amax};
    values[name + " history"] = device().read_floats(scales().history().row_range(id, 1));
  }
  return values;
}

Parameter& Trial::parameter(const std::string& name) const {
  for (Parameter& candidate : parameters()) {
    if (candidate.name == name) return candidate;
  }
  throw Error("no parameter is called {}", name);
}

}  // namespace quaver::test
