#include "engine/data/tokenize.h"

#include <iostream>

#include "core/error.h"
#include "core/log.h"
#include "core/units.h"
#include "engine/config/record_keys.h"
#include "engine/data/file_list.h"
#include "engine/hub/model_folder.h"
#include "tools/cli/command.h"
#include "tools/cli/output.h"

namespace quaver::cli {
namespace {

struct TokenizeArguments {
  std::vector<std::string> inputs;
  std::string tokenizer;
  std::string out;
  std::string chat_format = "auto";
  std::vector<std::string> overrides;
  bool print_ids = false;
  bool json = false;
};

void run_tokenize(TokenizeArguments arguments) {
  if (arguments.print_ids && arguments.json)
    throw InputError("--print-ids and --json both need standard output");
  arguments.overrides.insert(arguments.overrides.begin(), "data.chat_format=" + arguments.chat_format);
  const TokenizeOptions options{.data = config::record_settings(arguments.overrides),
                                .ids = arguments.print_ids ? &std::cout : nullptr};
  std::vector<std::filesystem::path> files;
  for (const std::string& input : arguments.inputs) {
    const data::FileList list = data::list_files(input, options.data);
    if (const std::string choice = list.describe(); !choice.empty()) log::info("{}", choice);
    files.insert(files.end(), list.taken.begin(), list.taken.end());
  }

  const std::string tokenizer = find_in_hub_cache(arguments.tokenizer).value_or(arguments.tokenizer);
  const TokenizeResult result = tokenize_files(files, *load_tokenizer(tokenizer), arguments.out, options);
  if (const std::string fields = result.notes.describe_fields(); !fields.empty()) log::info("{}", fields);
  result.notes.warn(data::name_files(files));
  if (!std::cout.flush()) throw Error("cannot write the ids to standard output");
  log::info("{}: {} tokens in {} {}, from {} of text", arguments.out, result.tokens, result.documents,
            result.documents == 1 ? "document" : "documents", format_bytes(result.bytes_read));
  if (arguments.json) {
    print_json(
        {{"tokens", result.tokens}, {"documents", result.documents}, {"bytes_read", result.bytes_read}});
  }
}

}  // namespace

void add_tokenize(CLI::App& program) {
  Command command(program, "tokenize", "Turn text or records into a token shard");
  const auto arguments = std::make_shared<TokenizeArguments>();
  command.required("input", arguments->inputs, "Files of text or records, folders or globs");
  command.required("--tokenizer", arguments->tokenizer,
                   "bytes, a tokenizer.json, a SentencePiece model, a folder with one, or a hub name");
  command.required("--out", arguments->out, "The shard to write, by custom NAME.tok");
  command.option("--chat-format", arguments->chat_format,
                 "How messages are laid out: auto, chatml, llama3, llama2, plain or a .jinja file");
  command.overrides(arguments->overrides);
  command.flag("--print-ids", arguments->print_ids, "Also print the ids, a document a line");
  command.flag("--json", arguments->json, "Print the counts as one JSON object");
  command.on_run([arguments] { run_tokenize(*arguments); });
}

}  // namespace quaver::cli
