#pragma once

#include <map>
#include <memory>
#include <vector>

#include "kernels/cuda/runtime.h"
#include "kernels/ops/attention.h"

struct cudnnContext;

namespace quaver::cuda {

// Fused attention through cuDNN, with a plan for each shape.
class CudnnAttention {
 public:
  explicit CudnnAttention(cudaStream_t stream);
  ~CudnnAttention();

  void run(const Launch& launch, const Attention& op);
  void run(const Launch& launch, const AttentionGrad& op);

 private:
  struct Plan;
  void execute(const Launch& launch, const AttentionGrad& op);
  std::byte* workspace(const Tensor& scratch, int64_t bytes);

  cudaStream_t stream_;
  std::shared_ptr<cudnnContext> handle_;  // made on first use, as that loads the library's kernels
  std::map<std::vector<int64_t>, std::unique_ptr<Plan>> plans_;
  // For a plan that wants more than the op's scratch. Graphs may point to any of them, so none is freed.
  std::map<int64_t, std::shared_ptr<std::byte>> spare_workspaces_;
};

}  // namespace quaver::cuda
