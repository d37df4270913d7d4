#include "core/log.h"
#include "engine/training/generation.h"
#include "engine/training/snapshot.h"
#include "engine/training/trainer.h"
#include "tools/cli/command.h"
#include "tools/cli/output.h"

namespace quaver::cli {
namespace {

void run_train(const ConfigArguments& arguments) {
  const Config config = arguments.load();
  const TrainingResult result = train(config, World::join(config.run.timeout_s));
  if (launched_rank() > 0) return;
  if (arguments.json) {
    const auto number = [](std::optional<float> value) { return value ? JsonObject(*value) : JsonObject(); };
    return print_json({{"run", config.run.dir.string()},
                       {"step", result.step},
                       {"finished", result.finished},
                       {"skipped_steps", result.skipped_steps},
                       {"loss", number(result.loss)},
                       {"val_loss", number(result.val_loss)}});
  }
  if (!result.finished || config.train.sample_tokens == 0) return;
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
