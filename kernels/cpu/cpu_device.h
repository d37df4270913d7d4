#pragma once

#include "kernels/device.h"

namespace quaver::cpu {

// The reference device. It has the GPU's rounding points and real FP8 bytes, and its results do not
// depend on the number of threads.
class CpuDevice final : public Device {
 public:
  explicit CpuDevice(const Card& card);

  std::string name() const override;
  MemoryUse memory() const override;
  void upload(const Tensor& tensor, const void* source) override;
  void download(const Tensor& tensor, void* destination) override;

 private:
  std::shared_ptr<std::byte> acquire(int64_t bytes) override { return host_buffer(bytes); }
  void launch(const Op& op, const Tensor& scratch) override;
};

}  // namespace quaver::cpu
