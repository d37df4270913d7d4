#pragma once

#include <utility>

#include "kernels/devices/devices.h"

namespace quaver::test {

// The CPU, with the slowest side queue that is allowed: its ops run only when the main one waits for them.
// The CPU's own is the fastest, and a GPU's lies between them.
class LateDevice final : public Device {
 public:
  explicit LateDevice(int64_t bytes) : cpu_(make_cpu_device()) {
    cpu_->reserve(2 * bytes);
    reserve(bytes);
  }

  // How many GEMMs have run while the side queue held ops.
  int overlapped_gemms() const { return overlapped_gemms_; }

  std::string name() const override { return cpu_->name(); }
  MemoryUse memory() const override { return cpu_->memory(); }
  void upload(const Tensor& tensor, const void* source) override { cpu_->upload(tensor, source); }
  void download(const Tensor& tensor, void* destination) override { cpu_->download(tensor, destination); }

 private:
  std::shared_ptr<std::byte> acquire(int64_t bytes) override {
    piece_ = cpu_->allocate(DType::u8, 1, bytes);
    return {piece_.data, [](std::byte*) {}};
  }
  void launch(const Op& op, const Tensor& /*scratch*/) override {
    // It takes no copy, which would keep the op's tensors alive.
    if (is_aside()) return waiting_.push_back(&op);
    if (std::holds_alternative<Join>(op)) {
      for (const Op* late : std::exchange(waiting_, {})) cpu_->run(*late);
    }
    if (std::holds_alternative<Gemm>(op) && !waiting_.empty()) ++overlapped_gemms_;
    cpu_->run(op);
  }

  std::unique_ptr<Device> cpu_;
  Tensor piece_;  // the arena
  std::vector<const Op*> waiting_;
  int overlapped_gemms_ = 0;
};

}  // namespace quaver::test
