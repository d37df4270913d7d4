#include "engine/data/dataset.h"
#include "tests/support/gpu.h"
#include "tests/tuning/tiny_model.h"

namespace quaver::test {
namespace {

// The losses and gradient norms of three steps on random records.
std::vector<float> task_steps(const std::string& family, const Settings& settings) {
  const Config config =
      tiny_config(family, Settings{"train.batch=4", "train.micro_batch=2", "model.hidden=128"} + settings);
  const std::unique_ptr<Dataset> data = random_dataset(config);
  const std::unique_ptr<Learner> learner = place_learner(config, data->layout(), Purpose::train).learner;
  learner->initialize();
  std::vector<float> figures;
  for (int64_t step = 0; step < 3; ++step) {
    const StepState state = learner->train(data->training(4 * step, 4));
    figures.insert(figures.end(), {state.loss, state.grad_norm});
  }
  return figures;
}

TEST(TasksOnTheGpu, MatchTheCpu) {
  const std::vector<std::pair<std::string, Settings>> cases = {
      {"bert", {"model.task=classify"}},
      {"modernbert", {"model.task=classify", "model.mean_pooling=true"}},
      {"distilbert", {"model.task=tag"}},
      {"mistral", {"model.task=classify", "lora.rank=4"}},
      {"smollm3", {"model.task=preference"}}};
  for (const auto& [family, own] : cases) {
    SCOPED_TRACE(family);
    const Settings settings = own + Settings{"model.init_std=0.05", "optimizer.lr=1e-4"};
    const std::vector<float> expected = task_steps(family, settings);
    ASSERT_GT(expected.back(), 0);
    if (!has_gpu()) continue;
    EXPECT_LT(distance(task_steps(family, settings + Settings{"run.device=cuda"}), expected), 1e-3);
    EXPECT_LT(distance(task_steps(family, settings + Settings{"run.device=cuda", "precision.dtype=bf16"}),
                       expected),
              0.05);
    EXPECT_LT(distance(task_steps(family, settings + Settings{"run.device=cuda", "precision.dtype=bf16",
                                                              "fp8.enabled=true"}),
                       expected),
              0.25);
  }
  QUAVER_NEED_GPU();
}

}  // namespace
}  // namespace quaver::test
