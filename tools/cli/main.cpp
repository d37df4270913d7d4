#include <fcntl.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <thread>

#include "core/error.h"
#include "core/log.h"
#include "distributed/world.h"
#include "engine/config/config_file.h"
#include "engine/config/spelling.h"
#include "tools/cli/command.h"

namespace quaver::cli {
namespace {

// CLI11's own check lets NaN through, and spells its bounds with up to 300 digits.
template <typename Number>
std::function<std::string(const std::string&)> within(Number least, Number most) {
  return [=](const std::string& text) -> std::string {
    Number value{};
    if (CLI::detail::lexical_cast(text, value) && value >= least && value <= most) return {};
    return fmt::format("expected a {}number from {} {}, found {:.100}",
                       std::is_integral_v<Number> ? "whole " : "", least,
                       most == std::numeric_limits<Number>::max() ? "up" : fmt::format("to {}", most), text);
  };
}

}  // namespace

Command::Command(CLI::App& program, const std::string& name, const std::string& summary)
    : app_(program.add_subcommand(name, summary)) {}

void Command::required(const std::string& name, std::string& value, const std::string& help) {
  app_->add_option(name, value, help)->required();
}

void Command::required(const std::string& name, std::vector<std::string>& values, const std::string& help) {
  app_->add_option(name, values, help)->required();
}

void Command::option(const std::string& name, std::string& value, const std::string& help) {
  app_->add_option(name, value, help)->capture_default_str();
}

void Command::option(const std::string& name, std::optional<std::string>& value, const std::string& help) {
  app_->add_option_function<std::string>(
      name, [&value](const std::string& given) { value = given; }, help);
}

void Command::option(const std::string& name, int64_t& value, const std::string& help, int64_t least) {
  const int64_t most = std::numeric_limits<int32_t>::max();
  app_->add_option(name, value, help)->capture_default_str()->check(within(least, most));
}

void Command::option(const std::string& name, double& value, const std::string& help, double least,
                     double most) {
  app_->add_option(name, value, help)->capture_default_str()->check(within(least, most));
}

void Command::flag(const std::string& name, bool& value, const std::string& help) {
  app_->add_flag(name, value, help);
}

void Command::overrides(std::vector<std::string>& values) {
  // Taken one by one as typed, since CLI11 would split a value like [a,b] into a list of its own.
  app_->add_option_function<std::string>(
          "--set", [&values](const std::string& value) { values.push_back(value); },
          "Override a config key; repeatable")
      ->type_name("SECTION.KEY=VALUE")
      ->trigger_on_parse();
}

void Command::on_run(std::function<void()> action) { app_->callback(std::move(action)); }

void ConfigArguments::declare(Command& command) {
  command.required("config", file, "A YAML config");
  command.overrides(overrides);
  command.flag("--json", json, "Print the result as one JSON object");
}

Config ConfigArguments::load() const { return load_config(file, overrides); }

namespace {

constexpr int kFailure = 1;
constexpr int kBadInput = 2;

// CLI11 would list the words that it did not expect, last first.
void check_subcommand(CLI::App& program, const std::string& word) {
  std::vector<std::string> names;
  for (const CLI::App* each : program.get_subcommands({})) names.push_back(each->get_name());
  if (word.starts_with('-') || std::ranges::count(names, word) > 0) return;
  throw InputError("{:.100} is not a subcommand. They are {}; --help describes them", word,
                   config::join(names, ", "));
}

int run(int argc, char** argv) {
  CLI::App program("Quaver trains transformers in FP8 on the H100.", "quaver");
  program.set_version_flag("--version", "quaver " QUAVER_VERSION);
  program.footer(
      "Run 'quaver SUBCOMMAND --help' for its options. Exit status: 0 done, 2 bad input, 1 any other "
      "failure.");
  program.require_subcommand(0, 1);
  add_train(program);
  add_plan(program);
  add_bench(program);
  add_smoke(program);
  add_doctor(program);
  add_eval(program);
  add_generate(program);
  add_report(program);
  add_tokenize(program);
  add_export(program);
  if (argc > 1) check_subcommand(program, argv[1]);
  try {
    program.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return program.exit(error) == 0 ? 0 : kBadInput;
  }
  if (!program.get_subcommands().empty()) return 0;
  std::cerr << program.help();
  return kBadInput;
}

int fail(const std::exception& error, int status) {
  const int rank = launched_rank().value_or(0);
  // All ranks refuse most bad input alike. The first says so, and meanwhile the launcher ends the others.
  if (rank > 0 && status == kBadInput) std::this_thread::sleep_for(std::chrono::seconds(3));
  log::write(log::Level::error, rank > 0 ? fmt::format("rank {}: {}", rank, error.what()) : error.what());
  return status;
}

}  // namespace
}  // namespace quaver::cli

int main(int argc, char** argv) {
  using namespace quaver;
  // A write past a file size limit then fails with a message, like one to a full disk.
  std::signal(SIGXFSZ, SIG_IGN);
  // If a standard stream is closed, the next file to be opened would take its place, and get the log.
  for (int stream = 0; stream <= STDERR_FILENO; ++stream) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDWR);
  }
  try {
    return cli::run(argc, argv);
  } catch (const cli::ReportedFailure&) {
    return cli::kFailure;
  } catch (const InputError& error) {
    return cli::fail(error, cli::kBadInput);
  } catch (const std::exception& error) {
    return cli::fail(error, cli::kFailure);
  }
}
