#pragma once

#include "kernels/device.h"

namespace quaver::test {

// Runs its ops on another device, in a piece of that one's arena. Learners can so share a GPU's attention
// plans, which take seconds to build, and a test can watch the ops go by.
class GuestDevice final : public Device {
 public:
  using Watcher = std::function<void(const Op&)>;

  explicit GuestDevice(Device& host, bool graphs = true, Watcher watcher = {})
      : Device(
            {.deterministic = host.options().deterministic, .graphs = graphs, .card = host.options().card}),
        host_(host),
        watcher_(std::move(watcher)) {}

  std::string name() const override { return host_.name(); }
  MemoryUse memory() const override { return host_.memory(); }
  void upload(const Tensor& tensor, const void* source) override { host_.upload(tensor, source); }
  void download(const Tensor& tensor, void* destination) override { host_.download(tensor, destination); }
  void synchronize() override { host_.synchronize(); }
  std::function<void()> record(std::function<void()> work) override {
    return options().graphs ? host_.record(std::move(work)) : work;
  }

 private:
  std::shared_ptr<std::byte> acquire(int64_t bytes) override {
    const Tensor piece = host_.allocate(DType::u8, 1, bytes);
    return {piece.owner, piece.data};
  }
  void launch(const Op& op, const Tensor& scratch) override {
    // A watcher may want to see, or change, what lies between the halves.
    if (const auto* pair = std::get_if<AttentionGradCast>(&op); pair != nullptr && watcher_) {
      launch(pair->grad, scratch);
      if (pair->rotate.x) launch(pair->rotate, scratch);
      return launch(pair->cast, scratch);
    }
    if (watcher_) watcher_(op);
    host_.run(op);
  }

  Device& host_;
  Watcher watcher_;
};

}  // namespace quaver::test
