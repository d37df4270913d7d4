#include "engine/config/saved_model.h"
#include "engine/training/generation.h"
#include "tools/cli/command.h"
#include "tools/cli/output.h"

namespace quaver::cli {
namespace {

struct GenerateArguments {
  std::string model;
  std::string prompt;
  SamplingOptions sampling;
  int64_t seed = 1;
  // A model trained on a GPU also samples where there is none.
  std::vector<std::string> overrides = {"run.device=auto"};
  bool json = false;
};

void run_generate(GenerateArguments arguments) {
  arguments.sampling.seed = arguments.seed;
  arguments.sampling.chat = arguments.sampling.chat || !arguments.sampling.system.empty();
  std::string text;
  generate(open_model(arguments.model), arguments.overrides, arguments.prompt, arguments.sampling,
           [&](std::string_view piece) { arguments.json ? void(text += piece) : print_now(piece); });
  arguments.json ? print_json({{"text", text}}) : print_now("\n");
}

}  // namespace

void add_generate(CLI::App& program) {
  Command command(program, "generate", "Continue a prompt, answer it with T5, or fill its masks with BERT");
  const auto arguments = std::make_shared<GenerateArguments>();
  SamplingOptions& sampling = arguments->sampling;
  command.required("model", arguments->model, kModelHelp);
  command.required("--prompt", arguments->prompt, "The text to start from; for BERT, with [MASK] in it");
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
