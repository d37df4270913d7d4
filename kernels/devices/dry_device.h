#pragma once

#include <cstring>
#include <limits>

#include "kernels/device.h"

namespace quaver {

// See make_dry_device.
class DryDevice : public Device {
 public:
  explicit DryDevice(const DeviceOptions& options) : Device(options) { reserve(kUnlimited); }

  std::string name() const override { return "dry"; }
  MemoryUse memory() const override { return {.used = 0, .available = kUnlimited}; }
  void upload(const Tensor& /*tensor*/, const void* /*source*/) override {}
  void download(const Tensor& tensor, void* destination) override {
    std::memset(destination, 0, tensor.bytes());
  }

 private:
  static constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max() / 4;

  std::shared_ptr<std::byte> acquire(int64_t /*bytes*/) override {
    // An aligned address that is never read; null would make the first tensor look absent.
    return {reinterpret_cast<std::byte*>(Arena::kAlignment), [](std::byte*) {}};
  }
  void launch(const Op& /*op*/, const Tensor& /*scratch*/) override {}
};

}  // namespace quaver
