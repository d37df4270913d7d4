// Whole steps under each card's rules, on the dry device; and what `quaver doctor` rests on.
#include <fmt/format.h>

#include <set>

#include "engine/config/config_file.h"
#include "engine/data/dataset.h"
#include "engine/smoke/diagnosis.h"
#include "engine/smoke/probes.h"
#include "engine/training/device_fit.h"
#include "engine/training/memory_plan.h"
#include "engine/training/slow_paths.h"
#include "kernels/choice/choice.h"
#include "kernels/devices/devices.h"
#include "tests/support/support.h"
#include "tests/training/guest_device.h"
#include "tests/training/trial.h"

namespace quaver::test {
namespace {

// One for each set of rules in the table.
std::set<int> listed_capabilities() {
  std::set<int> capabilities;
  for (const GpuModel& model : gpu_models()) capabilities.insert(model.card.capability);
  return capabilities;
}

// Layers are all alike, and so are passes.
Config shortened_config(const std::filesystem::path& file, const Settings& settings = {}) {
  return load_config(source_path("configs") / file,
                     Settings{"model.layers=1", "train.micro_batch=1", "parallel.tensor=1"} + settings);
}

// The dry device throws for any op that breaks a rule of its card. Gives the kernels of a whole run.
std::set<std::string_view> rehearse_on(const Card& card, const Config& given) {
  const CapturedLog quiet;
  const Config config = fit_to_card(given, card);
  const std::unique_ptr<Device> dry = make_dry_device(device_options(config, true, card));
  std::set<std::string_view> kernels;
  auto guest = std::make_unique<GuestDevice>(*dry, true, [&](const Op& op) {
    kernels.insert(name_of(choose_any(op, dry->options().target()).kernel));
  });
  guest->reserve(int64_t{1} << 40);
  Learner learner(config, random_dataset(config)->layout(), Purpose::train, 1, std::move(guest));
  rehearse(learner, Purpose::train);
  return kernels;
}

void expect_runs_on_every_card(const Config& config) {
  for (const int capability : listed_capabilities()) {
    SCOPED_TRACE(capability);
    const std::set<std::string_view> kernels = rehearse_on({capability}, config);
    EXPECT_GT(kernels.size(), 2);
    if (capability == 90) continue;
    EXPECT_THAT(kernels, testing::Each(testing::Not(testing::StartsWith("sm90"))));
  }
}

TEST(EveryCard, RunsEveryShippedConfig) {
  int configs = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(source_path("configs"))) {
    if (entry.path().extension() != ".yaml") continue;
    SCOPED_TRACE(entry.path());
    expect_runs_on_every_card(shortened_config(entry.path()));
    ++configs;
  }
  EXPECT_GT(configs, 35);
}

TEST(EveryCard, RunsEachSettingThatChangesKernels) {
  for (const std::string setting :
       {"optimizer.level=O3", "optimizer.kind=muon", "fp8.recipe=current", "precision.dtype=fp16",
        "lora.rank=16", "run.deterministic=true", "train.recompute=full", "model.attention_dropout=0.1",
        "model.hidden=8192"}) {
    SCOPED_TRACE(setting);
    expect_runs_on_every_card(shortened_config("bench/llama-1b.yaml", {setting}));
  }
}

TEST(EveryCard, PortableKernelsOnAHopperAreThoseOfAda) {
  const Config portable = shortened_config("bench/race.yaml", {"run.kernels=portable"});
  EXPECT_EQ(rehearse_on(kHopper, portable), rehearse_on({89}, shortened_config("bench/race.yaml")));
  EXPECT_THAT(find_slow_paths(portable, random_dataset(portable)->layout(), 1),
              testing::Contains(testing::Field(&SlowPath::kernel, "portable")));
}

TEST(EveryCard, ButAHopperRefusesBlockScalesBeforeTheRun) {
  const Config config = shortened_config("bench/llama-1b.yaml", {"fp8.recipe=blockwise"});
  for (const int capability : {89, 100, 120})
    EXPECT_THAT(input_error_of([&] { fit_to_card(config, {capability}); }),
                testing::HasSubstr("use fp8.recipe=current"));
  EXPECT_TRUE(fit_to_card(config, kHopper).fp8.enabled);
  const CapturedLog quiet;
  EXPECT_FALSE(fit_to_card(config, {80}).fp8.enabled);
}

// The CPU stands for an A100 here, with a wrong result and a refusal among its ops.
TEST(Doctor, ProbesTellFaultyKernelsFromSoundOnes) {
  const std::unique_ptr<Device> cpu = make_cpu_device({80});
  cpu->reserve(2 * smoke::kProbeArenaBytes);
  GuestDevice faulty(*cpu, true, [&](const Op& op) {
    if (const auto* grad = std::get_if<AttentionGrad>(&op); grad != nullptr && grad->in.packing)
      cpu->run(Zero{grad->dout.row_range(7, 1)});
    if (std::holds_alternative<StackedGemm>(op)) throw Error("no such kernel");
  });
  faulty.reserve(smoke::kProbeArenaBytes);
  Settings failed;
  for (const smoke::ProbeResult& probe : smoke::run_probes(faulty)) {
    if (!probe.passed())
      failed.push_back(fmt::format("{}: {}: {}", probe.name, probe.kernels, probe.failure));
  }
  EXPECT_THAT(failed, testing::ElementsAre("GEMM, Muon's: cublas_stacked_gemm: no such kernel",
                                           "attention, packed: portable_attention: "));
}

TEST(Doctor, ProbesPassOnThisMachine) {
  const std::unique_ptr<Device> device = cuda_unavailable() ? make_cpu_device() : make_cuda_device();
  device->reserve(smoke::kProbeArenaBytes);
  const std::vector<smoke::ProbeResult> probes = smoke::run_probes(*device);
  EXPECT_GE(probes.size(), 11);
  for (const smoke::ProbeResult& probe : probes)
    EXPECT_TRUE(probe.passed()) << probe.name << ": " << probe.error << " " << probe.failure;
}

TEST(Doctor, SaysWhatToDo) {
  using testing::ElementsAre;
  using testing::HasSubstr;
  const GpuSurvey sound{GpuCode{{80, 90, 120}, false, true}, 13010, 13000, 130102, 91000, "", {{"H100", 90}}};
  const auto with = [&](int driver, const std::vector<FoundGpu>& gpus,
                        const std::optional<std::string>& sign = "it has a GPU") {
    GpuSurvey survey = sound;
    survey.driver = driver;
    survey.gpus = gpus;
    return smoke::diagnose(survey, sign, "NCCL is missing");
  };
  EXPECT_THAT(with(13010, sound.gpus).problems + with(13010, sound.gpus).notes, ElementsAre());
  EXPECT_THAT(with(0, {}).problems,
              ElementsAre(HasSubstr("it has a GPU, but there is no NVIDIA driver: install")));
  EXPECT_THAT(with(12040, {}).problems,
              ElementsAre(HasSubstr("up to 12.4, and this build has CUDA 13: update")));
  EXPECT_THAT(with(0, {}, {}).problems, ElementsAre());
  EXPECT_THAT(with(0, {}, {}).notes, ElementsAre(HasSubstr("runs will take the CPU")));
  EXPECT_THAT(with(13010, {{"H100", 90}, {"B200", 100}}).problems,
              ElementsAre(HasSubstr("-DQUAVER_GPUS=100")));
  EXPECT_THAT(with(13010, {{"A100", 80}}).notes, ElementsAre(HasSubstr("the A100 has no FP8")));
  EXPECT_THAT(
      with(13010, {{"GeForce RTX 5090", 120}, {"GeForce RTX 5090", 120}}).notes,
      ElementsAre(HasSubstr("cuDNN is 9.10.0: for the GeForce RTX 5090, install 9.18.1"),
                  HasSubstr("through the host's memory"), HasSubstr("only one GPU, since NCCL is missing")));
}

}  // namespace
}  // namespace quaver::test
