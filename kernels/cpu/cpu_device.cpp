#include "kernels/cpu/cpu_device.h"

#include <cblas.h>
#include <fmt/format.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstring>

#include "core/parallel.h"
#include "kernels/cpu/ops.h"

namespace quaver::cpu {

// Products are split among our own threads, in pieces that do not depend on their number.
CpuDevice::CpuDevice(const Card& card) : Device({.cpu = true, .card = card}) { openblas_set_num_threads(1); }

std::string CpuDevice::name() const { return fmt::format("CPU ({} threads)", thread_count()); }

MemoryUse CpuDevice::memory() const {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  const int64_t used = int64_t{usage.ru_maxrss} * 1024;
  return {.used = used, .available = int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE) - used};
}

void CpuDevice::upload(const Tensor& tensor, const void* source) {
  const int64_t width = tensor.cols * size_of(tensor.dtype);
  for (int64_t row = 0; row < tensor.rows; ++row) {
    std::memcpy(tensor.row(row), static_cast<const std::byte*>(source) + row * width, width);
  }
}

void CpuDevice::download(const Tensor& tensor, void* destination) {
  const int64_t width = tensor.cols * size_of(tensor.dtype);
  for (int64_t row = 0; row < tensor.rows; ++row) {
    std::memcpy(static_cast<std::byte*>(destination) + row * width, tensor.row(row), width);
  }
}

void CpuDevice::launch(const Op& op, const Tensor& /*scratch*/) {
  std::visit([](const auto& concrete) { cpu::run(concrete); }, op);
}

}  // namespace quaver::cpu
