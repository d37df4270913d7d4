#include "kernels/cuda/gemm/cublas_gemm.h"

#include <cublasLt.h>

#include <algorithm>

#include "core/error.h"
#include "kernels/cuda/gemm/fastest.h"
#include "kernels/cuda/ops.h"

namespace quaver::cuda {
namespace {

constexpr std::size_t kWorkspaceBytes = 64 << 20;
constexpr int kCandidates = 16;

void check_blas(cublasStatus_t status, const char* what) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw Error("cuBLASLt failed in {}: {}", what, cublasLtGetStatusString(status));
}

cudaDataType type_of(DType dtype) {
  switch (dtype) {
    case DType::bf16: return CUDA_R_16BF;
    case DType::f16: return CUDA_R_16F;
    case DType::e4m3: return CUDA_R_8F_E4M3;
    case DType::e5m2: return CUDA_R_8F_E5M2;
    default: return CUDA_R_32F;
  }
}

int32_t mode_of(ScaleLayout layout) {
  if (layout == ScaleLayout::tensor) return CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F;
  return layout == ScaleLayout::strips ? CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F
                                       : CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F;
}

// The largest power of two, up to 256, that divides the address of every row.
uint32_t alignment_of(const Tensor& tensor) {
  const uintptr_t bits =
      reinterpret_cast<uintptr_t>(tensor.data) | tensor.stride * size_of(tensor.dtype) | 256;
  return static_cast<uint32_t>(bits & (~bits + 1));
}

// cuBLAS is column-major, so it sees each of our matrices transposed. `count` of them lie one below the
// other.
std::shared_ptr<cublasLtMatrixLayoutOpaque_t> layout_of(const Tensor& tensor, int32_t count) {
  cublasLtMatrixLayout_t raw = nullptr;
  check_blas(cublasLtMatrixLayoutCreate(&raw, type_of(tensor.dtype), tensor.cols, tensor.rows, tensor.stride),
             "cublasLtMatrixLayoutCreate");
  std::shared_ptr<cublasLtMatrixLayoutOpaque_t> layout(raw, cublasLtMatrixLayoutDestroy);
  if (count == 1) return layout;
  const auto set = [&](cublasLtMatrixLayoutAttribute_t attribute, auto value) {
    check_blas(cublasLtMatrixLayoutSetAttribute(raw, attribute, &value, sizeof value),
               "cublasLtMatrixLayoutSetAttribute");
  };
  set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, count);
  set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64_t{tensor.rows * tensor.stride});
  return layout;
}

// What makes a Gemm the first of a StackedGemm's.
struct Stack {
  int32_t count = 1;
  float alpha = 1;
  float beta = 0;
  Tensor addend;
};

}  // namespace

// It computes out^T = b a^T, so the library's A is our b.
class CublasGemm::Plan {
 public:
  Plan(const CublasGemm& owner, const Launch& launch, const Gemm& op, const Stack& stack = {})
      : owner_(owner),
        a_(layout_of(op.b.data, stack.count)),
        b_(layout_of(op.a.data, stack.count)),
        out_(layout_of(op.out, stack.count)) {
    cublasLtMatmulDesc_t raw = nullptr;
    check_blas(cublasLtMatmulDescCreate(&raw, CUBLAS_COMPUTE_32F, CUDA_R_32F), "cublasLtMatmulDescCreate");
    description_ = {raw, cublasLtMatmulDescDestroy};
    set(CUBLASLT_MATMUL_DESC_TRANSA, op.b.transposed ? CUBLAS_OP_N : CUBLAS_OP_T);
    set(CUBLASLT_MATMUL_DESC_TRANSB, op.a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    if (op.bias) set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    if (is_fp8(op.a.data.dtype)) {
      set(CUBLASLT_MATMUL_DESC_FAST_ACCUM, static_cast<int8_t>(op.fast_accumulation));
      set(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, mode_of(op.b.layout));
      set(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, mode_of(op.a.layout));
    }
    point_at(op);
    algorithm_ =
        stack.count > 1 || stack.addend ? suggestions(op, stack.addend).front().algo : choose(launch, op);
  }

  void run(const Launch& launch, const Gemm& op, const Stack& stack = {}) {
    point_at(op);
    check_blas(multiply(launch, op, algorithm_, op.out.data, stack), op.label().c_str());
  }

 private:
  template <typename T>
  void set(cublasLtMatmulDescAttributes_t attribute, T value) {
    check_blas(cublasLtMatmulDescSetAttribute(description_.get(), attribute, &value, sizeof value),
               "cublasLtMatmulDescSetAttribute");
  }

  void point_at(const Gemm& op) {
    if (op.bias) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, op.bias.data);
    if (!is_fp8(op.a.data.dtype)) return;
    set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, op.b.scales.data);
    set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, op.a.scales.data);
  }

  cublasStatus_t multiply(const Launch& launch, const Gemm& op, const cublasLtMatmulAlgo_t& algorithm,
                          void* out, const Stack& stack = {}) {
    const float beta = op.accumulate ? 1 : stack.addend ? stack.beta : 0;
    const void* addend = stack.addend ? stack.addend.data : out;
    return cublasLtMatmul(owner_.handle_.get(), description_.get(), &stack.alpha, op.b.data.data, a_.get(),
                          op.a.data.data, b_.get(), &beta, addend, out_.get(), out, out_.get(), &algorithm,
                          owner_.workspace_.get(), kWorkspaceBytes, launch.stream);
  }

  std::vector<cublasLtMatmulHeuristicResult_t> suggestions(const Gemm& op, const Tensor& addend = {}) const {
    cublasLtMatmulPreferenceOpaque_t preference;
    check_blas(cublasLtMatmulPreferenceInit(&preference), "cublasLtMatmulPreferenceInit");
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      check_blas(cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof value),
                 "cublasLtMatmulPreferenceSetAttribute");
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kWorkspaceBytes);
    // A sum that is split among blocks is put together in FP32, in a fixed order.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(op.b.data));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(op.a.data));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(addend ? addend : op.out));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(op.out));
    std::vector<cublasLtMatmulHeuristicResult_t> found(kCandidates);
    int count = 0;
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        owner_.handle_.get(), description_.get(), a_.get(), b_.get(), out_.get(), out_.get(), &preference,
        kCandidates, found.data(), &count);
    if (status != CUBLAS_STATUS_SUCCESS || count == 0)
      throw Error("cuBLASLt has no kernel for {}", op.label());
    found.resize(count);
    return found;
  }

  cublasLtMatmulAlgo_t choose(const Launch& launch, const Gemm& op) {
    std::vector<cublasLtMatmulHeuristicResult_t> found = suggestions(op);
    const cublasLtMatmulAlgo_t first = found.front().algo;
    if (launch.target.deterministic || op.check().flops < kLeastTimedFlops) return first;
    // Trials must not add to a real sum.
    std::shared_ptr<std::byte> spare;
    if (op.accumulate && is_fp8(op.a.data.dtype) && op.a.layout == ScaleLayout::tensor) {
      point_at(owner_.adding_zeros(op));
    } else if (op.accumulate) {
      spare = try_allocate(op.out.rows * op.out.stride * size_of(op.out.dtype));
      if (!spare) return first;
    }
    void* out = spare ? spare.get() : op.out.data;

    std::erase_if(
        found, [&](const auto& one) { return multiply(launch, op, one.algo, out) != CUBLAS_STATUS_SUCCESS; });
    if (found.empty()) return first;
    std::vector<std::function<void()>> trials;
    trials.reserve(found.size());
    for (const auto& one : found) trials.emplace_back([&] { multiply(launch, op, one.algo, out); });
    return found[fastest(launch.stream, trials)].algo;
  }

  const CublasGemm& owner_;
  std::shared_ptr<cublasLtMatrixLayoutOpaque_t> a_, b_, out_;
  std::shared_ptr<cublasLtMatmulDescOpaque_t> description_;
  cublasLtMatmulAlgo_t algorithm_{};
};

std::vector<int64_t> signature_of(const Gemm& op) {
  std::vector<int64_t> signature = {op.a.transposed, op.b.transposed,      static_cast<int>(op.a.layout),
                                    op.accumulate,   op.fast_accumulation, static_cast<int>(op.b.layout)};
  for (const Tensor* tensor : {&op.a.data, &op.b.data, &op.out, &op.bias}) {
    signature.insert(signature.end(), {static_cast<int>(tensor->dtype), tensor->rows, tensor->cols,
                                       tensor->stride, alignment_of(*tensor)});
  }
  return signature;
}

CublasGemm::CublasGemm() : workspace_(allocate(kWorkspaceBytes)), zero_scale_(allocate(sizeof(ScaleSlot))) {
  const ScaleSlot zero{.scale_inv = 0};
  check(cudaMemcpy(zero_scale_.get(), &zero, sizeof zero, cudaMemcpyHostToDevice), "cudaMemcpy");
  check(cudaDeviceSynchronize(), "cudaMemcpy");
  cublasLtHandle_t handle = nullptr;
  check_blas(cublasLtCreate(&handle), "cublasLtCreate");
  handle_ = {handle, cublasLtDestroy};
}

CublasGemm::~CublasGemm() = default;

Gemm CublasGemm::adding_zeros(Gemm op) const {
  op.a.scales.data = zero_scale_.get();
  return op;
}

void CublasGemm::run(const Launch& launch, const Gemm& op) {
  // Beside an FP32 result the library wants a 16-bit bias, and for unaligned rows it adds the bias only
  // after rounding. In both cases the product is added to the bias instead.
  const bool aligned =
      std::min({alignment_of(op.a.data), alignment_of(op.b.data), alignment_of(op.out)}) >= 16;
  if (op.bias && (op.out.dtype == DType::f32 || !aligned)) {
    repeat_row(launch, op.bias, op.out);
    return run(
        launch,
        {.a = op.a, .b = op.b, .out = op.out, .accumulate = true, .fast_accumulation = op.fast_accumulation});
  }
  std::unique_ptr<Plan>& plan = plans_[signature_of(op)];
  if (!plan) plan = std::make_unique<Plan>(*this, launch, op);
  plan->run(launch, op);
}

void CublasGemm::run(const Launch& launch, const StackedGemm& op) {
  const auto top_of = [&](const Tensor& all) { return all.row_range(0, all.rows / op.count); };
  const Gemm first{.a = {top_of(op.a.data), op.a.stacking == Stacking::transposed},
                   .b = {top_of(op.b.data), op.b.stacking == Stacking::transposed},
                   .out = top_of(op.out)};
  const Stack stack{static_cast<int32_t>(op.count), op.alpha, op.beta, op.addend};
  std::vector<int64_t> signature = signature_of(first);
  signature.insert(signature.end(), {op.count, op.addend ? alignment_of(op.addend) : 0});
  std::unique_ptr<Plan>& plan = plans_[signature];
  if (!plan) plan = std::make_unique<Plan>(*this, launch, first, stack);
  plan->run(launch, first, stack);
  finish_stacked_gemms(launch, op);
}

}  // namespace quaver::cuda
