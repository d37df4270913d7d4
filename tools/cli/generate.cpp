#include "core/error.h"
#include "engine/config/saved_model.h"
#include "engine/training/generation.h"
#include "tools/cli/command.h"
#include "tools/cli/output.h"

namespace quaver::cli {
namespace {

struct GenerateArguments {
  std::string model;
  std::optional<std::string> prompt;
  std::optional<std::string> prompts;
  SamplingOptions sampling;
  int64_t seed = 1;
  // A model trained on a GPU also samples where there is none.
  std::vector<std::string> overrides = {"run.device=auto"};
  bool json = false;
};

JsonObject json_of(const Reply& reply) {
  if (reply.label) return {{"label", reply.label->name}, {"score", reply.label->score}};
  if (!reply.tags) {
    JsonObject object = {{"text", reply.text}};
    if (reply.completion) object["completion"] = *reply.completion;
    return object;
  }
  const JsonObject none = JsonObject::array();
  JsonObject object = {{"tokens", none}, {"labels", none}, {"scores", none}};
  for (const auto& [word, tag] : *reply.tags) {
    object["tokens"].push_back(word);
    object["labels"].push_back(tag ? JsonObject(tag->name) : JsonObject());
    object["scores"].push_back(tag ? JsonObject(tag->score) : JsonObject());
  }
  return object;
}

void run_generate(GenerateArguments arguments) {
  arguments.sampling.seed = arguments.seed;
  arguments.sampling.chat = arguments.sampling.chat || !arguments.sampling.system.empty();
  if (arguments.prompt.has_value() == arguments.prompts.has_value())
    throw InputError("one of --prompt and --prompts is required");
  const ModelFolder model = open_model(arguments.model);
  if (arguments.prompts) {
    return generate_for_records(model, arguments.overrides, *arguments.prompts, arguments.sampling,
                                [](const Reply& reply) {
                                  print_json(json_of(reply));
                                  std::fflush(stdout);
                                });
  }
  const Reply reply = generate(model, arguments.overrides, *arguments.prompt, arguments.sampling,
                               [&](std::string_view piece) {
                                 if (!arguments.json) print_now(piece);
                               });
  arguments.json ? print_json(json_of(reply)) : print_now("\n");
}

}  // namespace

void add_generate(CLI::App& program) {
  Command command(program, "generate", "Continue a prompt, answer it, fill its masks, or label it");
  const auto arguments = std::make_shared<GenerateArguments>();
  SamplingOptions& sampling = arguments->sampling;
  command.required("model", arguments->model, kModelHelp);
  command.option("--prompt", arguments->prompt,
                 "The text to start from; for a masked model, with [MASK] in it");
  command.option("--prompts", arguments->prompts, "A file of records instead; each gets a line of JSON");
  command.option("--batch", sampling.batch, "The most of those at once", 1);
  command.flag("--chat", sampling.chat, "Give the prompt as a user's message, and print only the answer");
  command.option("--system", sampling.system, "A system message before it; implies --chat");
  command.option("--max-tokens", sampling.max_tokens, "The most tokens to add", 0);
  command.option("--temperature", sampling.temperature, "0 always takes the likeliest token", 0);
  command.option("--top-k", sampling.top_k, "Draw from this many of the likeliest tokens; 0 is all", 0);
  command.option("--top-p", sampling.top_p, "Draw from the fewest tokens that have this much probability", 0,
                 1);
  command.option("--seed", arguments->seed, "The seed of the draws", 0);
  command.flag("--merge-lora", sampling.merge_lora,
               "Fold LoRA adapters into the weights first: faster, but rounded differently");
  command.overrides(arguments->overrides);
  command.flag("--json", arguments->json, "Print the text in one JSON object");
  command.on_run([arguments] { run_generate(*arguments); });
}

}  // namespace quaver::cli
