#include "kernels/devices/gpu_signs.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <string_view>

namespace quaver {
namespace {

std::string first_word_of(const std::filesystem::path& file) {
  std::string word;
  std::ifstream(file) >> word;
  return word;
}

bool is_open_gpu_node(const std::filesystem::path& node) {
  const std::string name = node.filename();
  constexpr std::string_view kStem = "nvidia";
  return name.size() > kStem.size() && name.starts_with(kStem) &&
         name.find_first_not_of("0123456789", kStem.size()) == std::string::npos &&
         access(node.c_str(), R_OK | W_OK) == 0;
}

// With NVIDIA's driver, the device nodes say who may use the card. With vfio-pci, a virtual machine has it.
bool is_driverless_gpu(const std::filesystem::path& device) {
  if (first_word_of(device / "vendor") != "0x10de" || !first_word_of(device / "class").starts_with("0x03"))
    return false;
  std::error_code unbound;
  const std::string driver = std::filesystem::read_symlink(device / "driver", unbound).filename();
  return driver != "nvidia" && driver != "vfio-pci";
}

}  // namespace

std::optional<std::string> sign_of_gpu(const std::filesystem::path& root) {
  if (const char* given = std::getenv("SLURM_GPUS_ON_NODE");
      given != nullptr && *given != 0 && std::string_view(given) != "0")
    return fmt::format("Slurm gave this job GPUs (SLURM_GPUS_ON_NODE is {})", given);
  if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
      visible != nullptr && (*visible == 0 || *visible == '-'))
    return std::nullopt;
  std::error_code absent;
  for (const auto& node : std::filesystem::directory_iterator(root / "dev", absent)) {
    if (is_open_gpu_node(node))
      return fmt::format("this machine has an NVIDIA GPU (/dev/{})", node.path().filename().string());
  }
  if (std::filesystem::exists(root / "usr/lib/wsl/lib/libcuda.so.1", absent))
    return "Windows shares an NVIDIA GPU with this machine";
  for (const auto& device : std::filesystem::directory_iterator(root / "sys/bus/pci/devices", absent)) {
    if (is_driverless_gpu(device))
      return fmt::format("this machine has an NVIDIA GPU (PCI {})", device.path().filename().string());
  }
  return std::nullopt;
}

}  // namespace quaver
