#include <cmath>
#include <numeric>

#include "core/error.h"
#include "core/log.h"
#include "core/units.h"
#include "engine/data/dataset.h"
#include "engine/data/tasks/labels.h"
#include "engine/training/device_fit.h"
#include "engine/training/placement.h"
#include "engine/training/run_length.h"
#include "kernels/devices/devices.h"
#include "tools/cli/command.h"
#include "tools/cli/output.h"
#include "tools/cli/plan_parameters.h"
#include "tools/cli/plan_ranks.h"
#include "tools/cli/plan_samples.h"
#include "tools/cli/slow_path_output.h"

namespace quaver::cli {
namespace {

struct PlanArguments : ConfigArguments {
  int64_t ranks = 0;  // if not given, as many as share each layer
  int64_t show = 0;
  std::optional<std::string> gpu;
};

constexpr std::array kPayloadNames = {"gradients", "weights", "statistics", "activations"};

int64_t total(const Traffic& traffic) {
  return std::llround(std::accumulate(traffic.begin(), traffic.end(), 0.0));
}

// With the matrices' gradients counted among all gradients.
int64_t part_of(const Traffic& sent, std::size_t index) {
  const bool gradients = static_cast<Payload>(index) == Payload::gradients;
  return std::llround(sent[index] +
                      (gradients ? sent[static_cast<std::size_t>(Payload::matrix_gradients)] : 0));
}

void print_traffic(const Traffic& sent) {
  fmt::print("sent a step   {}\n", format_bytes(total(sent)));
  for (std::size_t i = 0; i < kPayloadNames.size(); ++i)
    fmt::print("  {:<12}{}\n", kPayloadNames[i], format_bytes(part_of(sent, i)));
}

JsonObject to_json(const Traffic& sent) {
  JsonObject parts;
  for (std::size_t i = 0; i < kPayloadNames.size(); ++i) parts[kPayloadNames[i]] = part_of(sent, i);
  return parts;
}

void print_table(const MemoryPlan& plan, const MemoryLimit& limit) {
  fmt::print("parameters    {} ({} trainable)\n", plan.parameters, plan.trainable_parameters);
  fmt::print("micro-batch   {}\n", plan.micro_batch);
  fmt::print("peak memory   {} of {} on {}\n", format_bytes(plan.peak_bytes()), format_bytes(limit.bytes),
             limit.device);
  fmt::print("  weights     {}\n", format_bytes(plan.weight_bytes));
  fmt::print("  gradients   {}\n", format_bytes(plan.gradient_bytes));
  fmt::print("  optimizer   {}\n", format_bytes(plan.optimizer_bytes));
  fmt::print("  activations {}\n", format_bytes(plan.activation_bytes));
  fmt::print(
      "  runtime     {}{}\n", format_bytes(plan.runtime_bytes),
      plan.nccl_bytes > 0 ? fmt::format(", with {} allowed for NCCL", format_bytes(plan.nccl_bytes)) : "");
  fmt::print("checkpoint    {}\n", format_bytes(plan.checkpoint_bytes));
}

void run_plan(const PlanArguments& arguments) {
  if (arguments.ranks > kMostProjectedRanks)
    throw InputError("--ranks is {}, and the most is {}", arguments.ranks, kMostProjectedRanks);
  const GpuModel& gpu = gpu_by_key(arguments.gpu.value_or("h100"), "--gpu");
  const Config given = fit_to_card(with_labels(arguments.load()), gpu.card);
  const auto ranks = static_cast<int>(arguments.ranks > 0 ? arguments.ranks : given.parallel.tensor);
  Config config = fit_to_ranks(given, ranks);
  const bool has_data = !config.data.train.empty();
  const std::unique_ptr<Dataset> data = has_data ? open_dataset(config) : random_dataset(config);
  if (has_data || config.train.tokens) settle_steps(config, *data);
  if (has_data) warn_of_pretraining_defaults(config, *data);
  const ShownSamples shown(config, *data, arguments.show);
  const MemoryLimit limit = config.run.device == DeviceChoice::cpu && !arguments.gpu
                                ? memory_limit_of(*make_cpu_device(), false)
                                : memory_limit_of(gpu);
  const World world = ranks > 1 ? World::projected(0, ranks) : World();
  const MemoryPlan plan = plan_memory(config, data->layout(), Purpose::train, limit, world);
  const bool fits = plan.peak_bytes() <= limit.bytes;
  if (!fits) log::warn("{}", explain_shortage(config, data->layout(), Purpose::train, limit, plan, world));

  const std::vector<SlowPath> slow_paths =
      limit.gpu ? find_slow_paths(config, data->layout(), plan.micro_batch, world, limit.card)
                : std::vector<SlowPath>{};
  const RankFindings findings(config, data->layout(), limit, plan, world);
  const double epochs = has_data ? planned_epochs(config, *data) : 0;
  const bool knows_steps = has_data || !config.train.epochs;
  if (arguments.show > 0) log_account(*data, config, epochs);
  if (!arguments.json) {
    const int64_t tensor = config.parallel.tensor;
    if (ranks > 1) {
      fmt::print("A projection for one of {} ranks, at ZeRO {}{}:\n", ranks, sharding_level(config),
                 tensor > 1 ? fmt::format(", with each layer split among {}", tensor) : "");
    }
    print_table(plan, limit);
    if (ranks > 1) print_traffic(plan.sent_bytes);
    findings.print();
    if (knows_steps) fmt::print("steps         {}\n", config.train.steps);
    if (has_data) fmt::print("epochs        {:.3g}\n", epochs);
    if (limit.gpu) print_slow_paths(slow_paths);
    print_parameters(plan);
    shown.print();
    return;
  }
  print_json({{"parameters", plan.parameters},
              {"trainable_parameters", plan.trainable_parameters},
              {"micro_batch", plan.micro_batch},
              {"peak_bytes", plan.peak_bytes()},
              {"parts",
               {{"weights", plan.weight_bytes},
                {"gradients", plan.gradient_bytes},
                {"optimizer", plan.optimizer_bytes},
                {"activations", plan.activation_bytes},
                {"runtime", plan.runtime_bytes}}},
              {"nccl_bytes", plan.nccl_bytes},
              {"checkpoint_bytes", plan.checkpoint_bytes},
              {"ranks", ranks},
              {"projection", ranks > 1},
              {"wire_bytes", total(plan.sent_bytes)},
              {"wire_parts", to_json(plan.sent_bytes)},
              {"schedule", findings.schedule_json()},
              {"recommended", findings.layout_json()},
              {"matrix_bytes", matrix_bytes_json(plan)},
              {"routes", routes_json(plan.report)},
              {"slow_paths", slow_paths_json(slow_paths)},
              {"device", limit.device},
              {"fp8", config.fp8.enabled},
              {"device_bytes", limit.bytes},
              {"fits", fits},
              {"steps", knows_steps ? JsonObject(config.train.steps) : JsonObject()},
              {"samples", shown.to_json()},
              {"epochs", has_data ? JsonObject(epochs) : JsonObject()}});
}

}  // namespace

void add_plan(CLI::App& program) {
  Command command(program, "plan", "Check a config and its data, and show the memory it needs; uses no GPU");
  const auto arguments = std::make_shared<PlanArguments>();
  arguments->declare(command);
  command.option(
      "--ranks", arguments->ranks,
      "Project memory and traffic for this many ranks, check their collectives, and recommend a layout", 1);
  command.option("--gpu", arguments->gpu,
                 fmt::format("Plan for one of {}; by default the first", gpu_keys()));
  command.option("--show", arguments->show, "Also print this many samples as the model sees them", 0);
  command.on_run([arguments] { run_plan(*arguments); });
}

}  // namespace quaver::cli
