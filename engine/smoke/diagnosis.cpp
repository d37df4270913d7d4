#include "engine/smoke/diagnosis.h"

#include <fmt/format.h>

#include <algorithm>

namespace quaver::smoke {
namespace {

// As Transformer Engine asks.
constexpr int kLeastBlackwellCudnn = 91801;

// For a survey that lists no GPU, or whose driver is too old for the build.
std::string remedy_for(const GpuSurvey& survey) {
  if (!survey.code)
    return "set CUDA_HOME, remove the build folder and build again, or build with tools/conda";
  if (survey.driver == 0)
    return "install NVIDIA's driver; a container also needs `docker run --gpus all` or `apptainer run --nv`";
  if (survey.driver / 1000 >= survey.runtime / 1000) return "check nvidia-smi and CUDA_VISIBLE_DEVICES";
  return survey.driver >= 12000 ? "update the driver, or build with an older CUDA, from 12.9 on"
                                : "update the driver";
}

void add_once(std::vector<std::string>& lines, std::string line) {
  if (std::ranges::count(lines, line) == 0) lines.push_back(std::move(line));
}

void judge_gpu(Diagnosis& found, const GpuSurvey& survey, const FoundGpu& gpu, const GpuModel* imitated) {
  if (const std::optional<std::string> obstacle = gpu_obstacle(gpu, *survey.code, imitated))
    return add_once(found.problems, *obstacle);
  const Card card = rules_of(gpu, *survey.code, imitated);
  if (card.held_back)
    add_once(found.notes,
             "this build lacks Hopper's own kernels, which are faster: build with -DQUAVER_GPUS=90");
  if (!card.has_fp8())
    add_once(found.notes, fmt::format("the {} has no FP8, so fp8.enabled acts as false", gpu.name));
  if (gpu.capability >= 100 && survey.cudnn < kLeastBlackwellCudnn) {
    add_once(found.notes,
             fmt::format("cuDNN is {}: for the {}, install {} or later", library_version_text(survey.cudnn),
                         gpu.name, library_version_text(kLeastBlackwellCudnn)));
  }
  if (gpu.capability != survey.gpus.front().capability)
    add_once(found.notes, "the ranks of a run need GPUs of one kind: pick them with CUDA_VISIBLE_DEVICES");
  if (survey.gpus.size() > 1 && gpu.name.find("GeForce") != std::string::npos) {
    add_once(found.notes,
             "GeForce cards exchange data through the host's memory, which slows parallel.zero=3 and "
             "parallel.tensor most");
  }
}

}  // namespace

std::string cuda_version_text(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

std::string library_version_text(int version) {
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

Diagnosis diagnose(const GpuSurvey& survey, const std::optional<std::string>& sign,
                   const std::optional<std::string>& nccl_obstacle, const GpuModel* imitated) {
  Diagnosis found;
  if (survey.gpus.empty() || survey.driver / 1000 < survey.runtime / 1000) {
    const std::string obstacle = survey_obstacle(survey, 0).value_or("");
    if (sign) {
      found.problems.push_back(fmt::format("{}, but {}: {}", *sign, obstacle, remedy_for(survey)));
    } else {
      found.notes.push_back(
          fmt::format("runs will take the CPU, since {}. For a GPU, {}", obstacle, remedy_for(survey)));
    }
    return found;
  }
  for (const FoundGpu& gpu : survey.gpus) judge_gpu(found, survey, gpu, imitated);
  if (survey.gpus.size() > 1 && nccl_obstacle)
    found.notes.push_back(fmt::format("a run can use only one GPU, since {}", *nccl_obstacle));
  return found;
}

}  // namespace quaver::smoke
