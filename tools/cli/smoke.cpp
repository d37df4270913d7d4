#include "engine/smoke/smoke.h"

#include "core/error.h"
#include "core/log.h"
#include "engine/training/placement.h"
#include "tools/cli/command.h"
#include "tools/cli/output.h"

namespace quaver::cli {
namespace {

struct SmokeArguments {
  bool full = false;
  bool verbose = false;
  bool json = false;
};

void run_smoke(const SmokeArguments& arguments) {
  const smoke::Size size = arguments.full ? smoke::kFull : smoke::kSmall;
  const std::unique_ptr<Device> device = open_device(DeviceChoice::automatic);
  if (!device->options().card.has_fp8())
    throw InputError("smoke checks FP8, and this GPU has no FP8: `quaver doctor` checks its kernels");
  device->reserve(smoke::arena_bytes(size));
  const std::vector<smoke::Subject> subjects = smoke::all_subjects(size);
  const std::vector<smoke::NamedRecipe> recipes = smoke::all_recipes();
  int passed = 0;
  int failed = 0;
  smoke::Verdict closest{.tolerance = 1};
  const auto describe = [](const smoke::Verdict& verdict) {
    return fmt::format("{}: error {:.3f} of {} allowed, in the {}", verdict.name, verdict.error,
                       verdict.tolerance, verdict.worst);
  };
  for (const smoke::Subject& subject : subjects) {
    for (const smoke::Verdict& verdict : smoke::judge(*device, subject, recipes)) {
      ++(verdict.passed() ? passed : failed);
      if (verdict.error / verdict.tolerance > closest.error / closest.tolerance) closest = verdict;
      if (arguments.verbose || !verdict.passed())
        log::info("{} {}", verdict.passed() ? "ok" : "FAILED", describe(verdict));
    }
    log::progress(fmt::format("{} of {} cases", passed + failed, subjects.size() * recipes.size()));
  }
  log::info("On {}, the worst case is {}", device->name(), describe(closest));
  if (arguments.json) {
    print_json({{"device", device->name()}, {"passed", passed}, {"failed", failed}});
  } else {
    fmt::print("{} passed, {} failed\n", passed, failed);
  }
  if (failed > 0) throw ReportedFailure();
}

}  // namespace

void add_smoke(CLI::App& program) {
  Command command(program, "smoke", "Check every block, recipe and type against a run without FP8");
  const auto arguments = std::make_shared<SmokeArguments>();
  command.flag("--full", arguments->full, "At width 768 and sequence 2048, for a GPU");
  command.flag("--verbose", arguments->verbose, "Show every case's error");
  command.flag("--json", arguments->json, "Print the counts as one JSON object");
  command.on_run([arguments] { run_smoke(*arguments); });
}

}  // namespace quaver::cli
