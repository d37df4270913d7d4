#include "kernels/cuda/attention/attention_args.cuh"
#include "kernels/cuda/common/softmax.cuh"
#include "kernels/cuda/ops.h"

// Eight lanes share one query (or one key), each holding every eighth element of its vectors, and walk
// over all keys (or queries). Nothing is summed across threads' rows, so the results repeat exactly.
namespace quaver::cuda {
namespace {

constexpr int kLanes = 8;
constexpr int kThreads = 128;
constexpr int kRowsPerBlock = kThreads / kLanes;

struct Args {
  AttentionArgs in;
  View out, dout, dq, dk, dv;
  View dscores;  // [H * Q, K] FP32, summed over the samples, for the bias's gradient
  View dbias;    // instead, for packed samples; it is added to in no fixed order
  float* stats;
  float* expected;  // [B * H, Q]: dout . out
};

// A lane's share of one head's vector.
template <int kSize>
struct Share {
  float values[kSize] = {};

  Share() = default;
  __device__ Share(const View& view, int64_t row, int head, int width) {
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      const int col = i * kLanes + threadIdx.x % kLanes;
      if (col < width) values[i] = view.get(row, head * width + col);
    }
  }

  __device__ void store(const View& view, int64_t row, int head, int width, float scale) const {
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      const int col = i * kLanes + threadIdx.x % kLanes;
      if (col < width) view.set(row, head * width + col, values[i] * scale);
    }
  }

  __device__ float dot(const Share& other) const {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kSize; ++i) sum += values[i] * other.values[i];
    return warp_sum<kLanes>(sum);
  }

  __device__ void add(float factor, const Share& other, float own_factor = 1) {
#pragma unroll
    for (int i = 0; i < kSize; ++i) values[i] = values[i] * own_factor + factor * other.values[i];
  }
};

// One query of one head.
struct Query {
  int sample, head, index;

  __device__ int64_t row(const AttentionArgs& in) const { return int64_t{sample} * in.queries + index; }
  __device__ int64_t stat(const AttentionArgs& in) const {
    return (int64_t{sample} * in.heads + head) * in.queries + index;
  }

  __device__ float score(const AttentionArgs& in, int key, float product) const {
    if (in.hides(sample, index, key)) return -INFINITY;
    return product * in.scale + in.bias_of(head, index, key);
  }

  __device__ float dropout(const AttentionArgs& in, int key) const {
    if (in.dropout.batch == nullptr) return 1;
    Values factors;
    const int2 place = in.place_of_query(sample, index);
    key = in.place_of_key(sample, key).y;
    in.dropout.factors_at(place.x, head * in.longest + place.y, key / kRun * kRun, factors);
    float factor = 0;
#pragma unroll
    for (int i = 0; i < kRun; ++i) factor = i == key % kRun ? factors[i] : factor;
    return factor;
  }
};

__device__ int first_row() { return blockIdx.x * kRowsPerBlock; }
__device__ int own_row() { return first_row() + threadIdx.x / kLanes; }
// The same for all threads of a block, as its lanes exchange values inside the loop.
__device__ int2 keys_to_visit(const AttentionArgs& in, int sample) {
  return {in.keys_of(sample, first_row()).x,
          in.keys_of(sample, min(first_row() + kRowsPerBlock, in.queries) - 1).y};
}
__device__ int2 queries_to_visit(const AttentionArgs& in, int sample) {
  return {first_where(in.queries, [&](int query) { return in.keys_of(sample, query).y > first_row(); }),
          first_where(in.queries,
                      [&](int query) { return in.keys_of(sample, query).x >= first_row() + kRowsPerBlock; })};
}
__device__ float probability(float score, float stat) { return score == -INFINITY ? 0 : expf(score - stat); }

template <int kSize>
__global__ void __launch_bounds__(kThreads) forward_kernel(const __grid_constant__ Args args) {
  const AttentionArgs& in = args.in;
  const Query query{static_cast<int>(blockIdx.z), static_cast<int>(blockIdx.y),
                    min(own_row(), in.queries - 1)};
  const Share<kSize> q(in.q, query.row(in), query.head, in.width);
  Share<kSize> out;
  SoftmaxSum total;
  const int2 keys = keys_to_visit(in, query.sample);
  for (int key = keys.x; key < keys.y; ++key) {
    const int64_t key_row = int64_t{query.sample} * in.keys + key;
    const float score = query.score(in, key, q.dot({in.k, key_row, query.head / in.group, in.width}));
    if (score == -INFINITY) continue;
    const float largest = fmaxf(total.largest, score);
    const float shrink = expf(total.largest - largest);
    const float weight = expf(score - largest);
    total = {largest, total.sum * shrink + weight};
    out.add(weight * query.dropout(in, key), {in.v, key_row, query.head / in.group, in.width}, shrink);
  }
  if (own_row() >= in.queries) return;
  out.store(args.out, query.row(in), query.head, in.width, total.sum == 0 ? 0 : 1 / total.sum);
  if (threadIdx.x % kLanes == 0) args.stats[query.stat(in)] = total.logarithm();
}

// With a bias gradient, one block takes all samples in turn, since they add to the same entries.
template <int kSize>
__global__ void __launch_bounds__(kThreads) query_grad_kernel(const __grid_constant__ Args args) {
  const AttentionArgs& in = args.in;
  const bool inside = own_row() < in.queries;
  const bool writes = inside && threadIdx.x % kLanes == 0;
  for (int sample = blockIdx.z; sample < in.batch; sample += gridDim.z) {
    const Query query{sample, static_cast<int>(blockIdx.y), min(own_row(), in.queries - 1)};
    const Share<kSize> q(in.q, query.row(in), query.head, in.width);
    const Share<kSize> dout(args.dout, query.row(in), query.head, in.width);
    const float expected = dout.dot({args.out, query.row(in), query.head, in.width});
    const float stat = args.stats[query.stat(in)];
    if (writes) args.expected[query.stat(in)] = expected;
    Share<kSize> dq;
    const int2 keys = keys_to_visit(in, sample);
    for (int key = keys.x; key < keys.y; ++key) {
      const int64_t key_row = int64_t{sample} * in.keys + key;
      const Share<kSize> k(in.k, key_row, query.head / in.group, in.width);
      const float product = q.dot(k);
      const float dweight = dout.dot({in.v, key_row, query.head / in.group, in.width});
      const float dscore =
          probability(query.score(in, key, product), stat) * (dweight * query.dropout(in, key) - expected);
      dq.add(dscore, k);
      if (args.dscores && writes)
        *args.dscores.at<float>(int64_t{query.head} * in.queries + query.index, key) += dscore;
      if (args.dbias && writes && !in.hides(sample, query.index, key))
        atomicAdd(args.dbias.at<float>(query.head, key - query.index + in.longest - 1), dscore);
    }
    if (inside) dq.store(args.dq, query.row(in), query.head, in.width, in.scale);
  }
}

template <int kSize>
__global__ void __launch_bounds__(kThreads) key_grad_kernel(const __grid_constant__ Args args) {
  const AttentionArgs& in = args.in;
  const int sample = blockIdx.z;
  const int kv_head = blockIdx.y;
  const int key = min(own_row(), in.keys - 1);
  const int64_t key_row = int64_t{sample} * in.keys + key;
  const Share<kSize> k(in.k, key_row, kv_head, in.width);
  const Share<kSize> v(in.v, key_row, kv_head, in.width);
  Share<kSize> dk, dv;
  const int2 queries = queries_to_visit(in, sample);
  for (int head = kv_head * in.group; head < (kv_head + 1) * in.group; ++head) {
    for (int index = queries.x; index < queries.y; ++index) {
      const Query query{sample, head, index};
      const Share<kSize> q(in.q, query.row(in), head, in.width);
      const Share<kSize> dout(args.dout, query.row(in), head, in.width);
      const float product = q.dot(k);
      const float dweight = dout.dot(v);
      const float weight = probability(query.score(in, key, product), args.stats[query.stat(in)]);
      const float kept = query.dropout(in, key);
      dv.add(weight * kept, dout);
      dk.add(weight * (dweight * kept - args.expected[query.stat(in)]), q);
    }
  }
  if (own_row() >= in.keys) return;
  dk.store(args.dk, key_row, kv_head, in.width, in.scale);
  dv.store(args.dv, key_row, kv_head, in.width, 1);
}

constexpr int kNarrow = 64 / kLanes;
constexpr int kWide = kWidestHead / kLanes;

void start(const Launch& launch, void (*narrow)(Args), void (*wide)(Args), const Args& args, int rows,
           int heads, int samples) {
  (args.in.width <= kNarrow * kLanes
       ? narrow
       : wide)<<<dim3(blocks_for(rows, kRowsPerBlock), heads, samples), kThreads, 0, launch.stream>>>(args);
}

}  // namespace

void run_plain_attention(const Launch& launch, const Attention& op) {
  const Args args{.in = AttentionArgs(op.in), .out = op.out.wide, .stats = op.stats.as<float>()};
  start(launch, forward_kernel<kNarrow>, forward_kernel<kWide>, args, args.in.queries, args.in.heads,
        args.in.batch);
}

void run_plain_attention(const Launch& launch, const AttentionGrad& op) {
  const AttentionArgs in(op.in);
  auto* expected = launch.scratch.as<float>();
  Tensor dscores;
  if (op.dbias && !in.packed) {
    dscores = {reinterpret_cast<std::byte*>(expected + op.stats.size()), DType::f32, op.in.heads * in.queries,
               in.keys, in.keys};
    run(launch, Zero{dscores});
  }
  const Args args{in,
                  op.out,
                  op.dout,
                  op.dq,
                  op.dk,
                  op.dv,
                  dscores,
                  in.packed ? op.dbias : Tensor{},
                  op.stats.as<float>(),
                  expected};
  start(launch, query_grad_kernel<kNarrow>, query_grad_kernel<kWide>, args, in.queries, in.heads,
        op.dbias ? 1 : in.batch);
  start(launch, key_grad_kernel<kNarrow>, key_grad_kernel<kWide>, args, in.keys, in.heads / in.group,
        in.batch);
  if (dscores) add_diagonals(launch, dscores, op.dbias);
}

}  // namespace quaver::cuda
