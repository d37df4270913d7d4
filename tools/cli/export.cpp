#include "engine/training/export.h"

#include "core/error.h"
#include "core/log.h"
#include "engine/config/saved_model.h"
#include "tools/cli/command.h"
#include "tools/cli/output.h"

namespace quaver::cli {
namespace {

struct ExportArguments {
  std::string model;
  std::string out;
  std::string dtype = "auto";
  double shard_gib = 4;
  bool merge_lora = false;
  bool json = false;
};

std::optional<DType> dtype_named(const std::string& name) {
  if (name == "auto") return std::nullopt;
  for (const DType dtype : {DType::f32, DType::bf16, DType::f16}) {
    if (name == name_of(dtype)) return dtype;
  }
  throw InputError("--dtype: expected auto, fp32, bf16 or fp16, found {}", name);
}

void run_export(const ExportArguments& arguments) {
  const ExportOptions options{dtype_named(arguments.dtype),
                              static_cast<int64_t>(arguments.shard_gib * (1 << 30)), arguments.merge_lora};
  const std::vector<std::string> files = export_model(open_model(arguments.model), arguments.out, options);
  log::info("Wrote {} files to {}", files.size(), arguments.out);
  if (arguments.json) print_json({{"folder", arguments.out}, {"files", files}});
}

}  // namespace

void add_export(CLI::App& program) {
  Command command(program, "export", "Write a model as a folder that transformers or PEFT loads");
  const auto arguments = std::make_shared<ExportArguments>();
  command.required("model", arguments->model, kModelHelp);
  command.required("--out", arguments->out, "A new or empty folder");
  command.option("--dtype", arguments->dtype, "fp32, bf16 or fp16; auto keeps the model's own");
  command.option("--shard-gib", arguments->shard_gib, "The largest weight file, in GiB", 0, 1 << 20);
  command.flag("--merge-lora", arguments->merge_lora,
               "Write a whole model with its adapters folded in, instead of the adapters");
  command.flag("--json", arguments->json, "Print the names of the files in one JSON object");
  command.on_run([arguments] { run_export(*arguments); });
}

}  // namespace quaver::cli
