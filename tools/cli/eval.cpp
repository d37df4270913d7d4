#include <cmath>

#include "core/error.h"
#include "engine/config/saved_model.h"
#include "engine/training/evaluation.h"
#include "engine/training/placement.h"
#include "engine/training/snapshot.h"
#include "tools/cli/command.h"
#include "tools/cli/output.h"

namespace quaver::cli {
namespace {

struct EvalArguments : ConfigArguments {
  std::string model;
};

void run_eval(const EvalArguments& arguments) {
  const ModelFolder model =
      arguments.model.empty() ? find_checkpoint(arguments.load().run.dir) : open_model(arguments.model);
  // The folder says what the model is; the config gives the data, device and precision.
  const Config config = load_config_for(model, arguments.file, arguments.overrides);
  const World world = World::join(config.run.timeout_s);
  const std::unique_ptr<Dataset> data = open_dataset(config);
  if (data->validation_samples() == 0) {
    throw InputError("{} has no validation data: set data.validation or data.validation_fraction",
                     arguments.file);
  }
  const std::unique_ptr<Learner> learner =
      place_learner(config, data->layout(), Purpose::infer, world).learner;
  load_weights(*learner, model, config.model);

  const auto [loss, tokens] = evaluate(*learner, *data);
  if (!world.leads()) return;
  if (arguments.json) {
    return print_json({{"val_loss", loss},
                       {"perplexity", std::exp(loss)},
                       {"tokens", tokens},
                       {"step", model.checkpoint ? model.checkpoint->step : 0}});
  }
  fmt::print("val_loss {:.4f}  perplexity {:.2f}  tokens {}\n", loss, std::exp(loss), tokens);
}

}  // namespace

void add_eval(CLI::App& program) {
  Command command(program, "eval", "Measure a model's loss over the whole validation set");
  const auto arguments = std::make_shared<EvalArguments>();
  arguments->declare(command);
  command.option("--model", arguments->model, fmt::format("{}; by default the config's run.dir", kModelHelp));
  command.on_run([arguments] { run_eval(*arguments); });
}

}  // namespace quaver::cli
