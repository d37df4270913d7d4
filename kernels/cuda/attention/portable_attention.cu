#include "kernels/cuda/attention/attention_args.cuh"
#include "kernels/cuda/attention/tiled_args.h"
#include "kernels/cuda/common/softmax.cuh"
#include "kernels/cuda/common/warp_product.cuh"
#include "kernels/cuda/ops.h"

// The kernels of tiled_attention.cuh, with the instructions of compute capability 8.0.
namespace quaver::cuda {
namespace {

struct GpuWarp {
  __device__ static int thread() { return static_cast<int>(threadIdx.x); }
  __device__ static void sync_block() { __syncthreads(); }
  __device__ static float exchange(float value, int distance) {
    return __shfl_xor_sync(kWholeWarp, value, distance);
  }
  __device__ static float power_of_two(float x) { return cuda::power_of_two(x); }
  __device__ static uint32_t pack(float low, float high) { return Pair<DType::bf16>::pack(low, high); }

  // Four matrices of 8 x 8. Lanes 8 i to 8 i + 7 point to the rows of the i-th.
  template <bool kTransposed>
  __device__ static void load_quarters(uint32_t (&out)[4], const uint16_t* row) {
    const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(row));
    if constexpr (kTransposed) {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                   : "r"(address)
                   : "memory");
    } else {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                   : "r"(address)
                   : "memory");
    }
  }

  // [16, 8] += [16, 16] [16, 8]
  __device__ static void multiply(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    multiply_in_warp(sums, a, b0, b1);
  }
};

__global__ void query_spans_kernel(const __grid_constant__ AttentionArgs in, tiled::Span* spans) {
  const int64_t row = global_thread();
  if (row >= int64_t{in.batch} * in.queries) return;
  const int sample = static_cast<int>(row / in.queries);
  const int query = static_cast<int>(row % in.queries);
  const int2 keys = in.keys_of(sample, query);
  spans[row] = {keys.x, keys.y};
  if (in.dropout.batch == nullptr) return;
  const int2 place = in.place_of_query(sample, query);
  spans[row].draw = FactoredDraws::query_seed(in.dropout, place.x, place.y);
}

__global__ void key_spans_kernel(const __grid_constant__ AttentionArgs in, const tiled::Span* query_spans,
                                 tiled::Span* spans) {
  const int64_t row = global_thread();
  if (row >= int64_t{in.batch} * in.keys) return;
  const int sample = static_cast<int>(row / in.keys);
  const int key = static_cast<int>(row % in.keys);
  const tiled::Span* queries = query_spans + int64_t{sample} * in.queries;
  spans[row] = {first_where(in.queries, [&](int query) { return queries[query].end > key; }),
                first_where(in.queries, [&](int query) { return queries[query].first > key; })};
  if (in.dropout.batch == nullptr) return;
  const int2 place = in.place_of_key(sample, key);
  spans[row].draw = FactoredDraws::key_word(in.dropout, place.x, place.y);
}

enum class Pass : uint8_t { forward, query_grad, key_grad };

template <int kWidth, Pass kPass>
__global__ void __launch_bounds__(tiled::kThreads) tiled_kernel(const __grid_constant__ tiled::Args args) {
  using Passes = tiled::Passes<GpuWarp, kWidth>;
  constexpr int kParts = kPass == Pass::key_grad ? Passes::kKeyParts : 1;
  extern __shared__ __align__(16) std::byte tiles[];
  const int block = static_cast<int>(blockIdx.x);
  const Passes passes(args, *reinterpret_cast<typename Passes::Shared*>(tiles),
                      {block / kParts, static_cast<int>(blockIdx.y), static_cast<int>(blockIdx.z)});
  if constexpr (kPass == Pass::forward) passes.forward();
  if constexpr (kPass == Pass::query_grad) passes.query_grad();
  if constexpr (kPass == Pass::key_grad) passes.key_grad(block % kParts);
}

template <int kWidth, Pass kPass>
void start_pass(const Launch& launch, const tiled::Args& args, int samples) {
  using Passes = tiled::Passes<GpuWarp, kWidth>;
  constexpr int kBytes = sizeof(typename Passes::Shared);
  static_assert(kBytes <= Card{86}.shared_bytes(), "no card has less");
  const dim3 grid =
      kPass == Pass::key_grad
          ? dim3(blocks_for(args.keys, tiled::kOwnRows) * Passes::kKeyParts, args.heads / args.group, samples)
          : dim3(blocks_for(args.queries, tiled::kOwnRows), args.heads, samples);
  check(
      cudaFuncSetAttribute(tiled_kernel<kWidth, kPass>, cudaFuncAttributeMaxDynamicSharedMemorySize, kBytes),
      "cudaFuncSetAttribute");
  tiled_kernel<kWidth, kPass><<<grid, tiled::kThreads, kBytes, launch.stream>>>(args);
}

struct Starter {
  const Launch& launch;
  const tiled::Args& args;
  int samples;

  template <int kWidth>
  void operator()() const {
    if (args.dout.data == nullptr) return start_pass<kWidth, Pass::forward>(launch, args, samples);
    start_pass<kWidth, Pass::query_grad>(launch, args, samples);
    start_pass<kWidth, Pass::key_grad>(launch, args, samples);
  }
};

}  // namespace

void run_portable_attention(const Launch& launch, const Attention& op) {
  run_portable_attention(launch, AttentionGrad{.in = op.in, .out = op.out.wide, .stats = op.stats});
}

void run_portable_attention(const Launch& launch, const AttentionGrad& op) {
  constexpr int kSpanThreads = 128;
  const AttentionArgs in(op.in);
  Tensor scratch = launch.scratch;
  auto* query_spans = take<tiled::Span>(scratch, op.in.q.rows);
  auto* key_spans = take<tiled::Span>(scratch, op.in.k.rows);
  float* expected = op.dout ? take<float>(scratch, op.stats.size()) : nullptr;
  query_spans_kernel<<<blocks_for(op.in.q.rows, kSpanThreads), kSpanThreads, 0, launch.stream>>>(in,
                                                                                                 query_spans);
  key_spans_kernel<<<blocks_for(op.in.k.rows, kSpanThreads), kSpanThreads, 0, launch.stream>>>(
      in, query_spans, key_spans);
  const tiled::Args args = tiled::args_of(op, query_spans, key_spans, expected);
  tiled::with_width(args.width, Starter{launch, args, in.batch});
}

}  // namespace quaver::cuda
