#include "kernels/choice/gpu_models.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstdlib>
#include <vector>

#include "core/error.h"

namespace quaver {
namespace {

// A variant comes before the product whose name is a part of its own.
// clang-format off
constexpr GpuModel kGpuModels[] = {
    // key      words        title            card   SMs  MiB      BF16   FP8   GB/s
    {"",        "H100 PCIe", "",              {90},  114, 0,       756.5, 1513, 2000},
    {"",        "H100 NVL",  "",              {90},  132, 0,       835.5, 1671, 3900},
    {"",        "H200 NVL",  "",              {90},  132, 0,       835.5, 1671, 4800},
    {"h100",    "H100",      "an 80 GB H100", {90},  132, 81'000,  989.5, 1979, 3350},
    {"h200",    "H200",      "an H200",       {90},  132, 142'000, 989.5, 1979, 4800},
    {"a100",    "A100",      "an 80 GB A100", {80},  108, 81'000,  312,   0,    2039},
    {"l40s",    "L40S",      "an L40S",       {89},  142, 45'000,  362,   733,  864},
    {"rtx4090", "RTX 4090",  "an RTX 4090",   {89},  128, 24'000,  165,   330,  1008},
    {"rtx5090", "RTX 5090",  "an RTX 5090",   {120}, 170, 32'000,  210,   419,  1792},
    {"b200",    "B200",      "a B200",        {100}, 148, 182'000, 2250,  4500, 7700},
};
// clang-format on

// An RTX A1000 is no A100, and a laptop's RTX 4090 is another chip.
bool names_model(std::string_view name, const GpuModel& model) {
  const std::size_t start = name.find(model.words);
  if (start == std::string_view::npos || name.find("Laptop") != std::string_view::npos) return false;
  const std::string_view rest = name.substr(start + model.words.size());
  return rest.empty() || rest[0] == ' ' || rest[0] == '-';
}

}  // namespace

std::span<const GpuModel> gpu_models() { return kGpuModels; }

std::string gpu_keys() {
  std::vector<std::string_view> keys;
  for (const GpuModel& model : kGpuModels) {
    if (!model.key.empty()) keys.push_back(model.key);
  }
  return fmt::format("{}", fmt::join(keys, ", "));
}

const GpuModel& gpu_by_key(std::string_view key, std::string_view source) {
  for (const GpuModel& model : kGpuModels) {
    if (!key.empty() && model.key == key) return model;
  }
  throw InputError("{} is \"{}\", and must be one of {}", source, key, gpu_keys());
}

const GpuModel* gpu_by_name(std::string_view name) {
  for (const GpuModel& model : kGpuModels) {
    if (names_model(name, model)) return &model;
  }
  return nullptr;
}

const GpuModel* imitated_gpu() {
  const char* key = std::getenv("QUAVER_AS_GPU");
  return key == nullptr || *key == 0 ? nullptr : &gpu_by_key(key, "QUAVER_AS_GPU");
}

}  // namespace quaver
