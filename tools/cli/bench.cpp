#include <algorithm>
#include <cstdlib>

#include "core/error.h"
#include "core/units.h"
#include "engine/training/benchmark.h"
#include "tools/cli/command.h"
#include "tools/cli/output.h"
#include "tools/cli/slow_path_output.h"

namespace quaver::cli {
namespace {

struct BenchArguments : ConfigArguments {
  BenchmarkOptions options;
  int64_t simulated_ranks = 0;
  double bandwidth = 1;
};

// Hosts and NCCL's limit on multiprocessors are set as for a real run.
std::optional<LinkModel> simulated_links(const BenchArguments& arguments, const Config& config) {
  if (arguments.simulated_ranks == 0) {
    if (arguments.bandwidth != 1) throw InputError("--simulate-bandwidth needs --simulate-ranks");
    return {};
  }
  if (arguments.simulated_ranks > kMostProjectedRanks)
    throw InputError("--simulate-ranks is {}, and the most is {}", arguments.simulated_ranks,
                     kMostProjectedRanks);
  if (launched_rank()) throw InputError("--simulate-ranks takes one process: start it without a launcher");
  LinkModel links = LinkModel().at_bandwidth(arguments.bandwidth);
  links.host_size = static_cast<int>(config.parallel.ranks_per_host.value_or(links.host_size));
  if (const char* most = std::getenv("NCCL_MAX_CTAS")) {
    links.most_sms = std::atoi(most);
    if (links.most_sms < 1)
      throw InputError("NCCL_MAX_CTAS is {:.20}; expected a whole number from 1 up", most);
  }
  return links;
}

JsonObject to_json(const LinkModel& links) {
  return {{"ranks_per_host", links.host_size},
          {"nvswitch_bytes_per_s", links.nvswitch},
          {"nvswitch_all_reduce_bytes_per_s", links.nvswitch_all_reduce},
          {"port_bytes_per_s", links.port},
          {"ring_over_hosts_bytes_per_s", links.ring_over_hosts},
          {"least_latency_s", links.least_latency_s},
          {"ring_latency_s", links.ring_latency_s},
          {"hop_in_host_s", links.hop_in_host_s},
          {"hop_between_hosts_s", links.hop_between_hosts_s},
          {"ramp_s", links.ramp_s},
          {"ring_sms", links.ring_sms},
          {"ring_over_hosts_sms", links.ring_over_hosts_sms},
          {"send_sms", links.send_sms},
          {"most_sms", links.most_sms ? JsonObject(*links.most_sms) : JsonObject()}};
}

void print_links(const LinkModel& links, int ranks) {
  fmt::print("simulated     {} ranks on hosts of {}: one rank's real work, with modelled collectives\n",
             ranks, links.host_size);
  fmt::print("  in a host   {:g} GB/s, all-reduce {:g}; {:g} us a hop\n", links.nvswitch / 1e9,
             links.nvswitch_all_reduce / 1e9, 1e6 * links.hop_in_host_s);
  fmt::print("  over hosts  {:g} GB/s a port, a ring {:g}; {:g} us a hop\n", links.port / 1e9,
             links.ring_over_hosts / 1e9, 1e6 * links.hop_between_hosts_s);
  fmt::print("  a call      at least {:g} us; {} SMs for a ring, {} over hosts, {} to send{}\n",
             1e6 * links.least_latency_s, links.ring_sms, links.ring_over_hosts_sms, links.send_sms,
             links.most_sms ? fmt::format(", but at most {}", *links.most_sms) : "");
}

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

JsonObject to_json(const BenchmarkResult& result, const BenchmarkOptions& options, int ranks) {
  JsonObject object{{"device", result.device},
                    {"tokens_per_s", result.tokens_per_s},
                    {"step_s", result.seconds_per_step},
                    {"tflops", result.tflops},
                    {"peak_bytes", result.peak_bytes},
                    {"planned_bytes", result.plan.peak_bytes()},
                    {"parameters", result.plan.parameters},
                    {"micro_batch", result.plan.micro_batch},
                    {"steps", options.steps},
                    {"skipped_steps", result.skipped_steps},
                    {"loss", options.links ? JsonObject() : JsonObject(result.loss)},
                    {"ranks", ranks},
                    {"simulated", options.links.has_value()},
                    {"slow_paths", slow_paths_json(result.slow_paths)}};
  if (options.links) object["links"] = to_json(*options.links);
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
  BenchmarkOptions options = arguments.options;
  options.links = simulated_links(arguments, config);
  // What a simulated rank gathers is copies of its own tokens. Were those a sample's first, which every later
  // one sends a gradient to, that gradient would multiply from layer to layer until it overflowed.
  const auto simulated_rank =
      static_cast<int>(std::min(config.parallel.tensor, arguments.simulated_ranks)) - 1;
  const World world = options.links
                          ? World::projected(simulated_rank, static_cast<int>(arguments.simulated_ranks))
                          : World::join(config.run.timeout_s);
  const BenchmarkResult result = run_benchmark(config, options, world);
  if (!options.links && !world.leads()) return;
  if (arguments.json) return print_json(to_json(result, options, world.size()));
  fmt::print("device        {}\n", result.device);
  if (options.links) print_links(*options.links, world.size());
  fmt::print("tokens/s      {:.0f}{}\n", result.tokens_per_s,
             options.links ? ", simulated, of all ranks" : "");
  fmt::print("step          {:.2f} ms, the median of {}, at micro-batch {}\n", 1e3 * result.seconds_per_step,
             options.steps, result.plan.micro_batch);
  fmt::print("TFLOP/s       {:.4g}\n", result.tflops);
  fmt::print("peak memory   {} (planned: {})\n", format_bytes(result.peak_bytes),
             format_bytes(result.plan.peak_bytes()));
  fmt::print("last loss     {}, with {} steps skipped\n",
             options.links ? "meaningless" : fmt::format("{:.4f}", result.loss), result.skipped_steps);
  if (!result.slow_paths.empty()) print_slow_paths(result.slow_paths);
  if (options.profile) print_profile(result.profile);
}

}  // namespace

void add_bench(CLI::App& program) {
  Command command(program, "bench", "Time training steps on random tokens");
  const auto arguments = std::make_shared<BenchArguments>();
  arguments->declare(command);
  command.option("--steps", arguments->options.steps, "Steps to time, after the warm-up", 1);
  command.flag("--profile", arguments->options.profile, "Also time one step op by op");
  command.flag("--data", arguments->options.own_data,
               "Time the config's data.train instead; padding does not count");
  command.option("--simulate-ranks", arguments->simulated_ranks,
                 "Run one of this many ranks here, with modelled collectives", 2);
  command.option("--simulate-bandwidth", arguments->bandwidth,
                 "The share of the links' published rates to model", 0.01, 100);
  command.on_run([arguments] { run_bench(*arguments); });
}

}  // namespace quaver::cli
