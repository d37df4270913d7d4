#include "core/log.h"
#include "core/units.h"
#include "engine/data/dataset.h"
#include "engine/training/memory_plan.h"
#include "kernels/devices/devices.h"
#include "tools/cli/command.h"
#include "tools/cli/output.h"

namespace quaver::cli {
namespace {

void print_table(const MemoryPlan& plan, const MemoryLimit& limit) {
  fmt::print("parameters    {} ({} trainable)\n", plan.parameters, plan.trainable_parameters);
  fmt::print("micro-batch   {}\n", plan.micro_batch);
  fmt::print("peak memory   {} of {} on {}\n", format_bytes(plan.peak_bytes()), format_bytes(limit.bytes),
             limit.device);
  fmt::print("  weights     {}\n", format_bytes(plan.weight_bytes));
  fmt::print("  gradients   {}\n", format_bytes(plan.gradient_bytes));
  fmt::print("  optimizer   {}\n", format_bytes(plan.optimizer_bytes));
  fmt::print("  activations {}\n", format_bytes(plan.activation_bytes));
  fmt::print("  runtime     {}\n", format_bytes(plan.runtime_bytes));
  fmt::print("checkpoint    {}\n", format_bytes(plan.checkpoint_bytes));
}

void run(const ConfigArguments& arguments) {
  const Config config = arguments.load();
  const bool has_data = !config.data.train.empty();
  const std::unique_ptr<Dataset> data = has_data ? open_dataset(config) : random_dataset(config);
  const MemoryLimit limit = config.run.device == DeviceChoice::cpu
                                ? memory_limit_of(*make_cpu_device(), false)
                                : h100_memory_limit();
  const MemoryPlan plan = plan_memory(config, data->layout(), Purpose::train, limit);
  const bool fits = plan.peak_bytes() <= limit.bytes;
  if (!fits) log::warn("{}", explain_shortage(config, data->layout(), Purpose::train, limit, plan));

  const auto samples = static_cast<double>(config.train.steps) * static_cast<double>(config.train.batch);
  const double epochs = has_data ? samples / static_cast<double>(data->samples_per_epoch()) : 0;
  if (!arguments.json) {
    print_table(plan, limit);
    if (has_data) fmt::print("epochs        {:.3g}\n", epochs);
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
              {"checkpoint_bytes", plan.checkpoint_bytes},
              {"device_bytes", limit.bytes},
              {"fits", fits},
              {"epochs", has_data ? JsonObject(epochs) : JsonObject()}});
}

}  // namespace

void add_plan(CLI::App& program) {
  Command command(program, "plan", "Check a config and its data, and show the memory it needs; uses no GPU");
  const auto arguments = std::make_shared<ConfigArguments>();
  arguments->declare(command);
  command.on_run([arguments] { run(*arguments); });
}

}  // namespace quaver::cli
