#include <gmock/gmock.h>

#include "distributed/policy.h"
#include "engine/config/config_file.h"
#include "engine/data/dataset.h"
#include "engine/training/learner.h"
#include "kernels/devices/devices.h"
#include "tests/distributed/late_device.h"
#include "tests/support/on_ranks.h"
#include "tests/support/support.h"

namespace quaver::test {
namespace {

using Settings = std::vector<std::string>;
using testing::Each;

Config small_config(const Settings& settings) {
  const TempFolder folder;
  return load_config(folder.write("run.yaml", R"(
run: {device: cpu}
model: {layers: 2, hidden: 32, heads: 2, tied: false}
data: {sequence: 32}
train: {batch: 4, micro_batch: 1, head_chunk: 16}
parallel: {bucket: 4096}
)"),
                     settings);
}

std::unique_ptr<Communicator> connect_by_mpi(const World& group, Device& /*device*/) {
  return make_mpi_communicator(group);
}

// Each of three ranks adds 1 to every gradient in each of two passes. Unreduced that is 2, and twice
// reduced 18.
void expect_sums_of_six(Device& device, const Mesh& mesh, const DataLinks& links, bool scaled, int zero,
                        bool overlap) {
  ParameterStore parameters({"frozen"});
  const ScaleTable scales({});
  Unit& unit = parameters.add_unit();
  parameters.declare({"table", {{"table", 7}}, 16, Role::table}).forms.wide = true;
  parameters.declare({"bias", {{"bias", 5}}, 1, Role::vector});
  for (const auto& [name, rows, cols] :
       {std::tuple{"small", 40, 16}, {"large", 40, 80}, {"odd", 40, 24}, {"flat", 2, 16}, {"frozen", 40, 16}})
    parameters.declare({.name = name,
                        .parts = {{name, rows}},
                        .cols = cols,
                        .role = Role::matrix,
                        .unit = &unit,
                        .forms = {.wide = true}});
  const Precision precision{.scaled_matrices = scaled};
  place_parameters(parameters, precision, mesh, zero);
  Sharding sharding(device, links, parameters, scales);
  parameters.allocate(device, precision, scales, true);
  sharding.start({.size = 1024, .overlap = overlap});

  const auto add_one = [&](const Tensor& gradient) {
    std::vector<float> values = device.read_floats(gradient);
    for (float& value : values) ++value;
    device.write_floats(gradient, values);
  };
  for (const bool last : {false, true}) {
    sharding.train({.ends_step = last}, [&] {
      unit.acquire();
      for (const Parameter& parameter : parameters.all()) {
        if (parameter.trainable) parameter.add_gradient(add_one);
      }
      unit.release();
    });
  }

  for (const Parameter& parameter : parameters.all()) {
    if (!parameter.trainable) continue;
    SCOPED_TRACE(fmt::format("{} at ZeRO {}, scaled {}, overlap {}", parameter.name, zero, scaled, overlap));
    const int64_t kept = parameter.kept_rows().count;
    EXPECT_THAT(device.read_floats(parameter.final_gradient().row_range(0, kept)), Each(6));
    const std::vector<float> all = device.read_floats(parameter.grad);
    EXPECT_EQ(std::ssize(all) - std::ranges::count(all, 0), kept * parameter.own_cols())
        << "the rest is cleared";
  }
}

TEST(GradientBuckets, ReduceEveryTrainableParameterExactlyOnce) {
  on_ranks(3, [](const World& world) {
    LateDevice device(1 << 20);
    const Mesh mesh(world, 1);
    const DataLinks links(mesh, device, connect_by_mpi, true);
    for (int zero = 0; zero < 4; ++zero) {
      for (const bool scaled : {false, true}) {
        for (const bool overlap : {false, true})
          expect_sums_of_six(device, mesh, links, scaled, zero, overlap);
      }
    }
  });
}

// An all-reduce between two ranks sends each element once.
TEST(GradientBuckets, SendEachGradientOfEveryFamilyOnce) {
  for (const Settings& settings : std::vector<Settings>{{"model.tied=true"},
                                                        {"model.family=bert"},
                                                        {"model.family=t5", "train.recompute=full"},
                                                        {"model.family=llama", "lora.rank=4"},
                                                        {"model.family=qwen2", "model.freeze=layers.0.*"}}) {
    const Config config = small_config(settings);
    const std::unique_ptr<Dataset> data = random_dataset(config);
    Config whole = config;
    whole.parallel.zero = 0;
    Learner learner(whole, data->layout(), Purpose::train, 1, make_dry_device(), World::projected(0, 2));
    learner.train(data->training(0, 2));
    int64_t bytes = 0;
    for (const Parameter& parameter : learner.model().parameters().all())
      bytes += parameter.trainable ? 4 * parameter.own_rows() * parameter.own_cols() : 0;
    const Traffic sent = learner.take_traffic();
    EXPECT_EQ(sent[int(Payload::gradients)] + sent[int(Payload::matrix_gradients)], bytes) << settings[0];
  }
}

struct Outcome {
  std::vector<float> numbers;  // each step's loss and norm, and then this rank's masters
  int gemms_beside_buckets = 0;
};

Outcome train_two_steps(const World& world, const Settings& settings, bool late) {
  const Config config = small_config(settings);
  const std::unique_ptr<Dataset> data = random_dataset(config);
  Outcome outcome;
  std::unique_ptr<Device> device = late ? std::make_unique<LateDevice>(4 << 20) : make_cpu_device();
  if (!late) device->reserve(4 << 20);
  Learner learner(config, data->layout(), Purpose::train, 1, std::move(device), world, connect_by_mpi);
  learner.initialize();
  for (int step = 0; step < 2; ++step) {
    const StepState state = learner.train(data->training(4 * step + 2 * world.rank(), 2));
    outcome.numbers.insert(outcome.numbers.end(), {state.loss, state.grad_norm});
  }
  for (const Parameter& parameter : learner.model().parameters().all()) {
    const std::vector<float> master = learner.device().read_floats(parameter.master);
    outcome.numbers.insert(outcome.numbers.end(), master.begin(), master.end());
  }
  if (late) outcome.gemms_beside_buckets = dynamic_cast<LateDevice&>(learner.device()).overlapped_gemms();
  return outcome;
}

TEST(GradientBuckets, OverlapWithThePassesChangesNoBit) {
  on_ranks(2, [](const World& world) {
    for (const auto& [level, zero] : {std::pair{"O0", 1}, {"O0", 2}, {"O1", 0}, {"O2", 1}, {"O3", 3}}) {
      SCOPED_TRACE(fmt::format("{} at ZeRO {}", level, zero));
      Settings settings = {fmt::format("optimizer.level={}", level), fmt::format("parallel.zero={}", zero)};
      const Outcome early = train_two_steps(world, settings, false);
      const Outcome late = train_two_steps(world, settings, true);
      settings.emplace_back("parallel.overlap=false");
      const Outcome serial = train_two_steps(world, settings, true);
      EXPECT_TRUE(early.numbers == serial.numbers);
      EXPECT_TRUE(late.numbers == serial.numbers);
      EXPECT_GT(late.gemms_beside_buckets, 10);
      EXPECT_EQ(serial.gemms_beside_buckets, 0);
    }
  });
}

}  // namespace
}  // namespace quaver::test
