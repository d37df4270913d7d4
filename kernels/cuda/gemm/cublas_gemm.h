#pragma once

#include <map>
#include <memory>
#include <vector>

#include "kernels/cuda/runtime.h"
#include "kernels/ops/gemm.h"
#include "kernels/ops/muon.h"

struct cublasLtContext;

namespace quaver::cuda {

// GEMMs through cuBLASLt. The first of each shape times the library's candidates, and the fastest is kept.
class CublasGemm {
 public:
  CublasGemm();
  ~CublasGemm();

  void run(const Launch& launch, const Gemm& op);
  // It writes all of a symmetric result.
  void run(const Launch& launch, const StackedGemm& op);
  // For trials of an FP8 GEMM with per-tensor scales: it takes as long, and leaves its sum as it is.
  Gemm adding_zeros(Gemm op) const;

 private:
  class Plan;

  std::shared_ptr<cublasLtContext> handle_;
  std::shared_ptr<std::byte> workspace_;
  std::shared_ptr<std::byte> zero_scale_;
  std::map<std::vector<int64_t>, std::unique_ptr<Plan>> plans_;
};

// Everything about a GEMM that can change which kernel is best, or allowed.
std::vector<int64_t> signature_of(const Gemm& op);

}  // namespace quaver::cuda
