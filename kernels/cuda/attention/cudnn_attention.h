#pragma once

#include <map>
#include <memory>
#include <set>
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

  // Each gives false, and a warning, if the library has no kernel for the op. The backward pass is then left
  // to another kernel wherever the forward pass was. It throws InputError if the two would differ in dropout.
  bool run(const Launch& launch, const Attention& op);
  bool run(const Launch& launch, const AttentionGrad& op);

 private:
  struct Plan;
  // Null if it is refused.
  Plan* plan_for(const AttentionGrad& op);
  void execute(const Launch& launch, const AttentionGrad& op, Plan& plan);
  std::byte* workspace(const Tensor& scratch, int64_t bytes);

  cudaStream_t stream_;
  std::shared_ptr<cudnnContext> handle_;  // made on first use, as that loads the library's kernels
  std::map<std::vector<int64_t>, std::unique_ptr<Plan>> plans_;
  std::set<std::vector<int64_t>> refused_inputs_;  // of forward passes
  // For a plan that wants more than the op's scratch. Graphs may point to any of them, so none is freed.
  std::map<int64_t, std::shared_ptr<std::byte>> spare_workspaces_;
};

}  // namespace quaver::cuda
