#include "core/units.h"
#include "engine/training/benchmark.h"
#include "tools/cli/command.h"
#include "tools/cli/output.h"
#include "tools/cli/slow_path_output.h"

namespace quaver::cli {
namespace {

struct BenchArguments : ConfigArguments {
  int64_t steps = 10;
  bool profile = false;
  bool data = false;
};

void print_profile(const std::vector<OpProfile>& ops) {
  double total = 0;
  for (const OpProfile& op : ops) total += op.seconds;
  constexpr const char* kColumns = "{:<52} {:>6} {:>9} {:>6} {:>8} {:>6}\n";
  fmt::print("\n");
  fmt::print(kColumns, "op", "calls", "ms", "share", "TFLOP/s", "GB/s");
  for (const OpProfile& op : ops) {
    fmt::print(kColumns, op.label, op.calls, fmt::format("{:.2f}", 1e3 * op.seconds),
               fmt::format("{:.1f}%", 100 * op.seconds / total),
               op.cost.flops > 0 ? fmt::format("{:.1f}", op.cost.flops / op.seconds / 1e12) : "",
               fmt::format("{:.0f}", static_cast<double>(op.cost.bytes) / op.seconds / 1e9));
  }
  fmt::print(kColumns, "one step, op by op", "", fmt::format("{:.2f}", 1e3 * total), "", "", "");
}

JsonObject to_json(const BenchmarkResult& result, int64_t steps) {
  JsonObject object{{"device", result.device},
                    {"tokens_per_s", result.tokens_per_s},
                    {"step_s", result.seconds_per_step},
                    {"tflops", result.tflops},
                    {"peak_bytes", result.peak_bytes},
                    {"planned_bytes", result.plan.peak_bytes()},
                    {"parameters", result.plan.parameters},
                    {"micro_batch", result.plan.micro_batch},
                    {"steps", steps},
                    {"skipped_steps", result.skipped_steps},
                    {"loss", result.loss},
                    {"slow_paths", slow_paths_json(result.slow_paths)}};
  for (const OpProfile& op : result.profile) {
    object["profile"].push_back({{"op", op.label},
                                 {"calls", op.calls},
                                 {"seconds", op.seconds},
                                 {"flops", op.cost.flops},
                                 {"bytes", op.cost.bytes}});
  }
  return object;
}

void run_bench(const BenchArguments& arguments) {
  const Config config = arguments.load();
  const World world = World::join(config.run.timeout_s);
  const BenchmarkResult result =
      run_benchmark(config, arguments.steps, arguments.profile, world, arguments.data);
  if (!world.leads()) return;
  if (arguments.json) return print_json(to_json(result, arguments.steps));
  fmt::print("device        {}\n", result.device);
  fmt::print("tokens/s      {:.0f}\n", result.tokens_per_s);
  fmt::print("step          {:.2f} ms, the median of {}, at micro-batch {}\n", 1e3 * result.seconds_per_step,
             arguments.steps, result.plan.micro_batch);
  fmt::print("TFLOP/s       {:.4g}\n", result.tflops);
  fmt::print("peak memory   {} (planned: {})\n", format_bytes(result.peak_bytes),
             format_bytes(result.plan.peak_bytes()));
  fmt::print("last loss     {:.4f}, with {} steps skipped\n", result.loss, result.skipped_steps);
  if (!result.slow_paths.empty()) print_slow_paths(result.slow_paths);
  if (arguments.profile) print_profile(result.profile);
}

}  // namespace

void add_bench(CLI::App& program) {
  Command command(program, "bench", "Time training steps on random tokens");
  const auto arguments = std::make_shared<BenchArguments>();
  arguments->declare(command);
  command.option("--steps", arguments->steps, "Steps to time, after the warm-up", 1);
  command.flag("--profile", arguments->profile, "Also time one step op by op");
  command.flag("--data", arguments->data, "Time the config's data.train instead; padding does not count");
  command.on_run([arguments] { run_bench(*arguments); });
}

}  // namespace quaver::cli
