#include "kernels/cuda/gemm/gemm_dispatch.h"

#include "kernels/choice/choice.h"
#include "kernels/cuda/gemm/fastest.h"
#include "kernels/cuda/ops.h"
#include "kernels/cuda/sm90/fused_gemm.h"
#include "kernels/cuda/sm90/stacked_gemm.h"

namespace quaver::cuda {
namespace {

// The tensors that an op adds to, which its trials must leave alone.
std::vector<Tensor*> sums_of(Gemm& /*op*/) { return {}; }
std::vector<Tensor*> sums_of(GemmActivate& /*op*/) { return {}; }
std::vector<Tensor*> sums_of(GemmActivateGrad& op) { return {&op.activate.dx.column_sums}; }
std::vector<Tensor*> sums_of(GemmRotate& /*op*/) { return {}; }
std::vector<Tensor*> sums_of(GemmCrossEntropy& op) { return {&op.loss.dlogits.column_sums, &op.loss.state}; }

// The same product may be faster fused with one form of its result, and not with another.
std::vector<int64_t> with_result(const Gemm& gemm, const CastOut& result) {
  std::vector<int64_t> signature = signature_of(gemm);
  signature.push_back(result.wide ? 1 : 0);
  return signature;
}
std::vector<int64_t> signature_of(const GemmActivate& op) { return with_result(op.gemm, op.activate.y); }
std::vector<int64_t> signature_of(const GemmActivateGrad& op) { return with_result(op.gemm, op.activate.dx); }
std::vector<int64_t> signature_of(const GemmRotate& op) { return with_result(op.gemm, {}); }
std::vector<int64_t> signature_of(const GemmCrossEntropy& op) {
  return with_result(op.gemm, op.loss.dlogits);
}

}  // namespace

template <typename Op>
void GemmDispatch::run_apart(const Launch& launch, const Op& op) {
  if constexpr (std::is_same_v<Op, Gemm>) {
    cublas_.run(launch, op);
  } else {
    const auto& [gemm, rest] = op;
    run(launch, gemm);
    cuda::run(launch, rest);
  }
}

template <typename Op>
bool GemmDispatch::fusing_is_faster(const Launch& launch, const Op& op) {
  Op trial = op;
  std::vector<std::shared_ptr<std::byte>> copies;
  for (Tensor* sum : sums_of(trial)) {
    if (!*sum) continue;
    std::byte* copy = copies.emplace_back(allocate(sum->bytes())).get();
    check(cudaMemcpyAsync(copy, sum->data, sum->bytes(), cudaMemcpyDeviceToDevice, launch.stream),
          "cudaMemcpy");
    sum->data = copy;
  }
  return fastest(launch.stream, {[&] { fused::run(launch, trial); }, [&] { run_apart(launch, trial); }}) == 0;
}

template <typename Op>
void GemmDispatch::dispatch(const Launch& launch, const Op& op) {
  if (choose(op, launch.target).kernel != Kernel::sm90_fused_gemm) return run_apart(launch, op);
  const auto [entry, is_new] = fuses_.try_emplace({op.label(), signature_of(op)}, true);
  if (is_new && !launch.target.deterministic && op.check().flops >= kLeastTimedFlops)
    entry->second = fusing_is_faster(launch, op);
  entry->second ? fused::run(launch, op) : run_apart(launch, op);
}

void GemmDispatch::run(const Launch& launch, const Gemm& op) { dispatch(launch, op); }
void GemmDispatch::run(const Launch& launch, const GemmActivate& op) { dispatch(launch, op); }
void GemmDispatch::run(const Launch& launch, const GemmActivateGrad& op) { dispatch(launch, op); }
void GemmDispatch::run(const Launch& launch, const GemmRotate& op) { dispatch(launch, op); }
void GemmDispatch::run(const Launch& launch, const GemmCrossEntropy& op) { dispatch(launch, op); }

void GemmDispatch::run(const Launch& launch, const StackedGemm& op) {
  const Kernel kernel = choose(op, launch.target).kernel;
  if (kernel == Kernel::sm90_stacked_gemm) return stacked::run(launch, op);
  kernel == Kernel::cublas_stacked_gemm ? cublas_.run(launch, op) : run_plain_gemms(launch, op);
}

}  // namespace quaver::cuda
