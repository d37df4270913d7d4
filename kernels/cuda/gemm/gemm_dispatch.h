#pragma once

#include "kernels/cuda/gemm/cublas_gemm.h"
#include "kernels/ops/op.h"

namespace quaver::cuda {

// Runs every op that holds a GEMM: in our fused kernel, or in cuBLASLt with the rest after it. The first
// op of each shape times both ways.
class GemmDispatch {
 public:
  void run(const Launch& launch, const Gemm& op);
  void run(const Launch& launch, const GemmActivate& op);
  void run(const Launch& launch, const GemmActivateGrad& op);
  void run(const Launch& launch, const GemmRotate& op);
  void run(const Launch& launch, const GemmCrossEntropy& op);
  void run(const Launch& launch, const StackedGemm& op);

 private:
  template <typename Op>
  void dispatch(const Launch& launch, const Op& op);
  template <typename Op>
  bool fusing_is_faster(const Launch& launch, const Op& op);
  template <typename Op>
  void run_apart(const Launch& launch, const Op& op);

  CublasGemm cublas_;
  std::map<std::pair<std::string, std::vector<int64_t>>, bool> fuses_;
};

}  // namespace quaver::cuda
