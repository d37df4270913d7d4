#include <gmock/gmock.h>

#include "distributed/policy.h"
#include "engine/config/config_file.h"
#include "engine/data/dataset.h"
#include "engine/training/memory_plan.h"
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

// Each of three ranks adds 1 to every gradient in each of two passes. Unreduced that is 2, and twice
// reduced 18.
void expect_sums_of_six(Device& device, Communicator& communicator, bool scaled, int zero, bool overlap) {
  ParameterStore parameters({"frozen"});
  const ScaleTable scales({});
  parameters.declare({"table", {{"table", 7}}, 16, Role::table});
  parameters.declare({"bias", {{"bias", 5}}, 1, Role::vector});
  for (const auto& [name, cols] : {std::pair{"small", 16}, {"large", 80}, {"odd", 24}, {"frozen", 16}})
    parameters.declare({name, {{name, 40}}, cols, Role::matrix});
  place_parameters(parameters, communicator.world(), zero);
  Sharding sharding(device, communicator, parameters, scales);
  parameters.allocate(device, {.scaled_matrices = scaled}, scales, true);
  sharding.start({.size = 1024, .overlap = overlap});

  const auto add_one = [&](const Tensor& gradient) {
    std::vector<float> values = device.read_floats(gradient);
    for (float& value : values) ++value;
    device.write_floats(gradient, values);
  };
  const auto pass = [&] {
    for (const Parameter& parameter : parameters.all()) {
      if (parameter.trainable) parameter.add_gradient(add_one);
    }
  };
  for (const bool last : {false, true}) {
    last || zero >= 2 ? parameters.hooks().announce(pass) : pass();
    if (zero >= 2) sharding.buckets().end_pass();
  }
  sharding.buckets().end_step();

  for (const Parameter& parameter : parameters.all()) {
    SCOPED_TRACE(fmt::format("{} at ZeRO {}, scaled {}, overlap {}", parameter.name, zero, scaled, overlap));
    const bool updated = parameter.trainable && parameter.placement.updates_here();
    const bool in_e4m3 = updated && scaled && (parameter.name == "small" || parameter.name == "large");
    if (updated) {
      EXPECT_THAT(parameter.final_gradient().values(device), Each(6));
      EXPECT_EQ(parameter.final_gradient().payload().dtype, in_e4m3 ? DType::e4m3 : DType::f32);
    }
    if (!updated || in_e4m3) {
      EXPECT_THAT(device.read_floats(parameter.grad), Each(0));
    }
  }
}

TEST(GradientBuckets, ReduceEveryTrainableParameterExactlyOnce) {
  on_ranks(3, [](const World& world) {
    LateDevice device(1 << 20);
    const std::unique_ptr<Communicator> communicator = make_mpi_communicator(world);
    for (int zero = 0; zero < 4; ++zero) {
      for (const bool scaled : {false, true}) {
        for (const bool overlap : {false, true})
          expect_sums_of_six(device, *communicator, scaled, zero, overlap);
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
  Learner learner(config, data->layout(), Purpose::train, 1, std::move(device), world,
                  [](const World& group, Device&) { return make_mpi_communicator(group); });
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

TEST(GradientBuckets, OverlapWithTheBackwardPassChangesNoBit) {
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

MemoryPlan plan_of(const std::string& level, int zero, int rank, int ranks) {
  const Config config = small_config({"model.hidden=128", "train.batch=16", "parallel.bucket=1e6",
                                      "optimizer.level=" + level, fmt::format("parallel.zero={}", zero)});
  return plan_memory(config, {.sequence = 32}, Purpose::train, h100_memory_limit(),
                     World::projected(rank, ranks));
}

// The tables of docs/optimizer-levels.md.
TEST(Levels, HoldTheDocumentedBytesOnSeveralRanks) {
  for (const auto& [level, expected] : {std::pair{"O0", std::array{4, 0, 8, 4, 2}},
                                        {"O1", {2, 1, 8, 2, 2}},
                                        {"O2", {2, 1, 3, 2, 2}},
                                        {"O3", {2, 1, 3, 2, 1}}}) {
    const auto [elements, master, reduced, moments, sum, forms] = plan_of(level, 1, 0, 2).report.held;
    ASSERT_GT(elements, 0);
    const std::array bytes = {master, reduced, moments, sum, forms};
    for (std::size_t i = 0; i < bytes.size(); ++i) EXPECT_EQ(bytes[i], expected[i] * elements) << level << i;
  }
  const ParameterReport sharded = plan_of("O3", 0, 0, 2).report;
  EXPECT_LT(sharded.held.elements, sharded.matrix_elements) << "O3 shards the masters at any parallel.zero";
}

TEST(Levels, ScaledGradientsTakeHalfTheBytesOfBf16) {
  for (const auto& [zero, ranks] : {std::pair{0, 2}, {0, 4}, {1, 2}, {1, 4}, {1, 16}}) {
    double sent = 0;
    double elements = 0;
    for (int rank = 0; rank < ranks; ++rank) {
      const MemoryPlan plan = plan_of("O2", zero, rank, ranks);
      sent += plan.sent_bytes[int(Payload::matrix_gradients)];
      elements = static_cast<double>(plan.report.matrix_elements);
    }
    // The least that any reduction in BF16 sends, over all ranks; an all-reduce sends it twice.
    const double bf16 = 2 * elements * (ranks - 1) * (zero == 0 ? 2 : 1);
    const double second_hop = ranks > 8 ? 0.5 / ranks : 0;
    EXPECT_NEAR(sent / bf16, 0.501 + second_hop, 0.0015) << ranks << " ranks at ZeRO " << zero;
  }
}

}  // namespace
}  // namespace quaver::test
