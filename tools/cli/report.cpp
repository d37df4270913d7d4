#include "engine/report/report.h"

#include "engine/io/file.h"
#include "tools/cli/command.h"
#include "tools/cli/output.h"

namespace quaver::cli {
namespace {

namespace fs = std::filesystem;

struct ReportArguments {
  std::vector<std::string> runs;
  std::string out;
  bool json = false;
};

void run_report(const ReportArguments& arguments) {
  const std::vector<fs::path> runs(arguments.runs.begin(), arguments.runs.end());
  const fs::path usual = runs.size() == 1 ? runs.front() / kReportName : fs::path(kReportName);
  const fs::path out = arguments.out.empty() ? usual : fs::path(arguments.out);
  const std::string page = render_report(runs);
  create_folder(out.parent_path());
  write_file_atomically(out, page);
  arguments.json ? print_json({{"report", out.string()}}) : print_now(out.string() + "\n");
}

}  // namespace

void add_report(CLI::App& program) {
  Command command(program, "report", "Write one HTML page with the curves of these runs overlaid");
  const auto arguments = std::make_shared<ReportArguments>();
  command.required("runs", arguments->runs, "Run folders, finished or not; the first is the baseline");
  command.option("--out", arguments->out,
                 "The page; by default report.html, in the run's folder if there is only one run");
  command.flag("--json", arguments->json, "Print the page's path in one JSON object");
  command.on_run([arguments] { run_report(*arguments); });
}

}  // namespace quaver::cli
