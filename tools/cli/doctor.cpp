#include <algorithm>

#include "core/error.h"
#include "core/units.h"
#include "distributed/libraries.h"
#include "engine/smoke/diagnosis.h"
#include "engine/smoke/probes.h"
#include "kernels/devices/devices.h"
#include "kernels/devices/gpu_signs.h"
#include "tools/cli/command.h"
#include "tools/cli/output.h"

namespace quaver::cli {
namespace {

// A name for a person, a key for --json, and a value that is empty if there is none.
struct Fact {
  const char* name;
  const char* key;
  std::string value;
};

std::vector<Fact> facts_of(const GpuSurvey& survey) {
  const auto cuda = [](int version) { return version > 0 ? smoke::cuda_version_text(version) : ""; };
  const auto library = [](int version) { return version > 0 ? smoke::library_version_text(version) : ""; };
  return {{"quaver", "version", QUAVER_VERSION},
          {"GPU code for", "gpu_code", survey.code ? survey.code->describe() : ""},
          {"build's CUDA", "cuda", cuda(survey.runtime)},
          {"driver's CUDA", "driver_cuda", cuda(survey.driver)},
          {"cuBLASLt", "cublas", library(survey.cublas)},
          {"cuDNN", "cudnn", library(survey.cudnn)},
          {"NCCL", "nccl", nccl_version()}};
}

struct Examination {
  GpuSurvey survey = survey_gpus(true);
  smoke::Diagnosis found = smoke::diagnose(survey, sign_of_gpu(), nccl_obstacle(), imitated_gpu());
  std::vector<smoke::ProbeResult> probes;

  void probe_first_gpu() {
    try {
      const std::unique_ptr<Device> gpu = make_cuda_device();
      gpu->reserve(smoke::kProbeArenaBytes);
      probes = smoke::run_probes(*gpu);
    } catch (const Error& error) {
      found.problems.push_back(
          fmt::format("GPU 0 cannot be opened ({}): see with nvidia-smi whether it is in use", error.what()));
    }
    if (!std::ranges::all_of(probes, &smoke::ProbeResult::passed))
      found.problems.emplace_back(
          "some kernels fail on GPU 0: do not train on it, and send this report to Quaver's maintainers");
  }

  void print() const {
    for (const Fact& fact : facts_of(survey))
      fmt::print("{:<15}{}\n", fact.name, fact.value.empty() ? "none" : fact.value);
    int index = 0;
    for (const FoundGpu& gpu : survey.gpus) {
      fmt::print("GPU {:<11}{}, compute capability {}.{}, {} multiprocessors, {}\n", index++, gpu.name,
                 gpu.capability / 10, gpu.capability % 10, gpu.multiprocessors, format_bytes(gpu.bytes));
    }
    if (!probes.empty()) fmt::print("GPU 0 against the CPU:\n");
    for (const smoke::ProbeResult& probe : probes) {
      const std::string measured = fmt::format("error {:.1e} of {:g} allowed", probe.error, probe.tolerance);
      fmt::print("  {:<8}{:<22}{}{}{}\n", probe.passed() ? "ok" : "FAILED", probe.name,
                 probe.failure.empty() ? measured : probe.failure, probe.kernels.empty() ? "" : "; ",
                 probe.kernels);
    }
    for (const std::string& note : found.notes) fmt::print("note: {}\n", note);
    for (const std::string& problem : found.problems) fmt::print("problem: {}\n", problem);
    if (found.problems.empty()) fmt::print("No problem found.\n");
  }

  JsonObject json() const {
    JsonObject object;
    for (const Fact& fact : facts_of(survey))
      object[fact.key] = fact.value.empty() ? JsonObject() : JsonObject(fact.value);
    object["gpus"] = JsonObject::array();
    for (const FoundGpu& gpu : survey.gpus) {
      object["gpus"].push_back({{"name", gpu.name},
                                {"capability", gpu.capability},
                                {"multiprocessors", gpu.multiprocessors},
                                {"bytes", gpu.bytes}});
    }
    object["probes"] = JsonObject::array();
    for (const smoke::ProbeResult& probe : probes) {
      object["probes"].push_back({{"name", probe.name},
                                  {"passed", probe.passed()},
                                  {"kernels", probe.kernels},
                                  {"error", probe.failure.empty() ? JsonObject(probe.error) : JsonObject()},
                                  {"failure", probe.failure}});
    }
    object["notes"] = found.notes;
    object["problems"] = found.problems;
    return object;
  }
};

void run_doctor(bool json) {
  Examination examination;
  if (!cuda_unavailable()) examination.probe_first_gpu();
  json ? print_json(examination.json()) : examination.print();
  if (!examination.found.problems.empty()) throw ReportedFailure();
}

}  // namespace

void add_doctor(CLI::App& program) {
  Command command(program, "doctor", "Check the GPU, its driver and the libraries, and say what to do");
  const auto json = std::make_shared<bool>(false);
  command.flag("--json", *json, "Print the report as one JSON object");
  command.on_run([json] { run_doctor(*json); });
}

}  // namespace quaver::cli
