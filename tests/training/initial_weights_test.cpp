#include <cmath>

#include "engine/training/placement.h"
#include "tests/support/support.h"
#include "tests/training/trial.h"

namespace quaver::test {
namespace {

// The root mean square of each part of a new model.
std::map<std::string, double> first_deviations(const Settings& settings) {
  const Config config = tiny_config(
      Settings{"model.family=llama", "model.hidden=64", "model.head_dim=64", "model.ffn=256"} + settings);
  const std::unique_ptr<Learner> learner =
      place_learner(config, {.sequence = config.data.sequence}, Purpose::train).learner;
  learner->initialize();
  std::map<std::string, double> deviations;
  for (const Parameter& parameter : learner->model().parameters().all()) {
    for (const Part& part : parameter.parts) {
      const std::vector<float> values =
          learner->device().read_floats(parameter.slice(parameter.master, part));
      double squares = 0;
      for (const float value : values) squares += value * value;
      deviations[part.name] = std::sqrt(squares / static_cast<double>(values.size()));
    }
  }
  return deviations;
}

TEST(InitialWeights, FollowEachMatrixsInputsWithFanIn) {
  const auto deviations = first_deviations({"model.init=fan_in", "model.embedding_std=1"});
  for (const auto& [name, inputs] : {std::pair{"embedding.tokens", 1},
                                     {"layers.1.attention.k", 64},
                                     {"layers.1.attention.out", 128},
                                     {"layers.0.mlp.gate", 64},
                                     {"layers.0.mlp.down", 256},
                                     {"head", 64}}) {
    EXPECT_NEAR(deviations.at(name + std::string(".weight")) * std::sqrt(inputs), 1, 0.04) << name;
  }
}

TEST(InitialWeights, AreZeroOnlyWhereAsked) {
  for (const auto& [name, deviation] :
       first_deviations({"model.zero_outputs=true", "model.zero_head=true"})) {
    EXPECT_EQ(deviation == 0,
              name.ends_with(".out.weight") || name.ends_with(".down.weight") || name == "head.weight")
        << name;
  }
  EXPECT_THAT(input_error_of([] { tiny_config({"model.zero_head=true"}); }),
              testing::HasSubstr("model.zero_head: a tied head"));
}

}  // namespace
}  // namespace quaver::test
