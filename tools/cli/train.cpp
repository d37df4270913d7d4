#include <csignal>

#include "core/log.h"
#include "engine/training/generation.h"
#include "engine/training/snapshot.h"
#include "engine/training/stop_signals.h"
#include "engine/training/trainer.h"
#include "tools/cli/command.h"
#include "tools/cli/output.h"

namespace quaver::cli {
namespace {

JsonObject to_json(const TrainingResult& result, const std::string& run, bool has_step) {
  const auto number = [](std::optional<float> value) { return value ? JsonObject(*value) : JsonObject(); };
  return {{"run", run},
          {"step", has_step ? JsonObject(result.step) : JsonObject()},
          {"finished", result.finished},
          {"skipped_steps", result.skipped_steps},
          {"loss", number(result.loss)},
          {"val_loss", number(result.val_loss)},
          {"start_up_s", number(result.start_up_s)}};
}

void run_train(const ConfigArguments& arguments) {
  std::signal(SIGPIPE, SIG_IGN);  // Ctrl-C also ends the `tee` that reads the log
  const Config config = arguments.load();
  const std::string run = config.run.dir;
  const bool prints = launched_rank().value_or(0) == 0;
  stop_signals::catch_them(arguments.json && prints ? json_line(to_json({}, run, false)) : "");
  const TrainingResult result = train(config, World::join(config.run.timeout_s));
  if (!prints) return;
  if (arguments.json) return print_json(to_json(result, run, true));
  if (!result.finished || stop_signals::received() != nullptr || config.train.sample_tokens == 0) return;
  stop_signals::release();
  log::info("A sample:");
  generate(find_checkpoint(config.run.dir), {}, config.train.sample_prompt,
           {.max_tokens = config.train.sample_tokens, .temperature = 0.7, .seed = config.run.seed},
           print_now);
  print_now("\n");
}

}  // namespace

void add_train(CLI::App& program) {
  Command command(program, "train", "Train a model; the same command resumes an unfinished run");
  const auto arguments = std::make_shared<ConfigArguments>();
  arguments->declare(command);
  command.on_run([arguments] { run_train(*arguments); });
}

}  // namespace quaver::cli
