#include <cmath>

#include "core/error.h"
#include "engine/training/evaluation.h"
#include "engine/training/placement.h"
#include "engine/training/snapshot.h"
#include "tools/cli/command.h"
#include "tools/cli/output.h"

namespace quaver::cli {
namespace {

struct Arguments : ConfigArguments {
  std::string model;
};

void run(const Arguments& arguments) {
  Config config = arguments.load();
  const World world = World::join(config.run.timeout_s);
  const Checkpoint checkpoint =
      find_checkpoint(arguments.model.empty() ? config.run.dir.string() : arguments.model);
  // The checkpoint says what the model is; the config gives the data, device and precision.
  const Config trained = config_of(checkpoint);
  config.model = trained.model;
  config.data.tokenizer = trained.data.tokenizer;
  if ((trained.data.target_sequence > 0) != (config.data.target_sequence > 0) ||
      (trained.data.predictions > 0) != (config.data.predictions > 0)) {
    throw InputError("{} is of another model.family than {}", checkpoint.folder.string(), arguments.file);
  }
  if (config.model.positions == Positions::learned && config.data.sequence > config.model.max_positions) {
    throw InputError("{}: data.sequence is {}, and {} has only {} positions", arguments.file,
                     config.data.sequence, checkpoint.folder.string(), config.model.max_positions);
  }
  const std::unique_ptr<Dataset> data = open_dataset(config);
  if (data->validation_samples() == 0) {
    throw InputError("{} has no validation data: set data.validation or data.validation_fraction",
                     arguments.file);
  }
  const std::unique_ptr<Learner> learner =
      place_learner(config, data->layout(), Purpose::infer, world).learner;
  load_weights(*learner, checkpoint);

  const auto [loss, tokens] = evaluate(*learner, *data);
  if (!world.leads()) return;
  if (arguments.json) {
    return print_json(
        {{"val_loss", loss}, {"perplexity", std::exp(loss)}, {"tokens", tokens}, {"step", checkpoint.step}});
  }
  fmt::print("val_loss {:.4f}  perplexity {:.2f}  tokens {}\n", loss, std::exp(loss), tokens);
}

}  // namespace

void add_eval(CLI::App& program) {
  Command command(program, "eval", "Measure a model's loss over the whole validation set");
  const auto arguments = std::make_shared<Arguments>();
  arguments->declare(command);
  command.option("--model", arguments->model,
                 "A run folder or a checkpoint; by default the config's run.dir");
  command.on_run([arguments] { run(*arguments); });
}

}  // namespace quaver::cli
