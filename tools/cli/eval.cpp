#include <cmath>

#include "core/error.h"
#include "engine/config/saved_model.h"
#include "engine/training/evaluation.h"
#include "engine/training/origin.h"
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
  if (config.model.has_labels() && config.model.labels.empty())
    throw InputError("{} has no head for the config's model.task; train one first", model.path.string());
  const World world = World::join(config.run.timeout_s);
  const std::unique_ptr<Dataset> data = open_dataset(config);
  if (data->validation_samples() == 0) {
    throw InputError("{} has no validation data: set data.validation or data.validation_fraction",
                     arguments.file);
  }
  const std::unique_ptr<Learner> learner =
      place_learner(config, data->layout(), Purpose::infer, world).learner;
  load_for_evaluation(*learner, model, config, *data);

  const ValidationLoss result = evaluate(*learner, *data);
  if (!world.leads()) return;
  const std::string precision(learner->model().scales().recipe().enabled ? "fp8"
                                                                         : name_of(config.precision.dtype));
  if (arguments.json) {
    JsonObject object = {{"val_loss", result.loss},
                         {"perplexity", std::exp(result.loss)},
                         {"tokens", result.tokens},
                         {"step", model.checkpoint ? model.checkpoint->step : 0},
                         {"precision", precision}};
    if (result.accuracy) object["accuracy"] = *result.accuracy;
    if (result.f1) object["f1"] = *result.f1;
    return print_json(object);
  }
  if (result.accuracy) {
    return fmt::print("val_loss {:.4f}{}  targets {}  precision {}\n", result.loss, result.describe_scores(),
                      result.tokens, precision);
  }
  fmt::print("val_loss {:.4f}  perplexity {:.2f}  tokens {}  precision {}\n", result.loss,
             std::exp(result.loss), result.tokens, precision);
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
