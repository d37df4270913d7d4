#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/config/config.h"

namespace CLI {
class App;
}

namespace quaver::cli {

// One subcommand's arguments. It fronts CLI11, so that only one file compiles that library. The
// variables must outlive the parse.
class Command {
 public:
  Command(CLI::App& program, const std::string& name, const std::string& summary);

  // A name without dashes is positional.
  void required(const std::string& name, std::string& value, const std::string& help);
  void required(const std::string& name, std::vector<std::string>& values, const std::string& help);
  void option(const std::string& name, std::string& value, const std::string& help);
  void option(const std::string& name, std::optional<std::string>& value, const std::string& help);
  void option(const std::string& name, int64_t& value, const std::string& help, int64_t least);
  void option(const std::string& name, double& value, const std::string& help, double least,
              double most = std::numeric_limits<double>::max());
  void flag(const std::string& name, bool& value, const std::string& help);
  // --set section.key=value, repeatable.
  void overrides(std::vector<std::string>& values);

  void on_run(std::function<void()> action);

 private:
  CLI::App* app_;
};

// Ends the program with status 1, when the output has said why already.
struct ReportedFailure : std::exception {};
constexpr const char* kModelHelp = "A run folder, a checkpoint, a Hugging Face or PEFT folder, or a hub name";

// CONFIG, --set and --json, which most subcommands take.
struct ConfigArguments {
  std::string file;
  std::vector<std::string> overrides;
  bool json = false;

  void declare(Command& command);
  Config load() const;
};

void add_train(CLI::App& program);
void add_plan(CLI::App& program);
void add_bench(CLI::App& program);
void add_smoke(CLI::App& program);
void add_doctor(CLI::App& program);
void add_eval(CLI::App& program);
void add_generate(CLI::App& program);
void add_report(CLI::App& program);
void add_tokenize(CLI::App& program);
void add_export(CLI::App& program);

}  // namespace quaver::cli
