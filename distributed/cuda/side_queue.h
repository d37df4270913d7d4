#pragma once

#include "kernels/cuda/runtime.h"
#include "kernels/device.h"

namespace quaver::cuda {

// A second stream of the GPU, for the ops that go with collectives. It has no memory of its own.
class SideQueue final : public Device {
 public:
  // `main` is the stream of the device whose tensors it works on.
  explicit SideQueue(cudaStream_t main);

  cudaStream_t stream() const { return stream_.get(); }
  // What is queued here from now on waits for all that the main stream holds now.
  void follow_main() const;
  // And the other way round.
  void hold_up_main() const;

  std::string name() const override { return "the GPU's side queue"; }
  MemoryUse memory() const override { return {}; }
  void upload(const Tensor& tensor, const void* source) override;
  void download(const Tensor& tensor, void* destination) override;

 private:
  std::shared_ptr<std::byte> acquire(int64_t bytes) override;
  void launch(const Op& op, const Tensor& scratch) override;

  cudaStream_t main_;
  std::shared_ptr<CUstream_st> stream_;
};

}  // namespace quaver::cuda
