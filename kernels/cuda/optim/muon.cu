#include <algorithm>
#include <vector>

#include "kernels/cuda/ops.h"
#include "kernels/cuda/optim/stored_run.cuh"
#include "kernels/cuda/optim/tile_batch.cuh"

// Muon's passes before and after its products.
namespace quaver::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kPiece = MuonMomentum::kPiece;
constexpr int kPieceStride = kThreads * kRun;

// Each matrix is one row of a view.
struct Momenta {
  static constexpr int kMost = 256;
  View grads[kMost];
  View momenta[kMost];
  View directions;
  float* partials;  // [matrices, pieces]
  MomentumRules rules;
  const StepState* state;
};

// A block takes one piece of one matrix.
__global__ void __launch_bounds__(kThreads) momentum_kernel(const __grid_constant__ Momenta all) {
  const int matrix = blockIdx.y;
  const View& grad = all.grads[matrix];
  const View& momentum = all.momenta[matrix];
  const StepState state = *all.state;
  const float beta = all.rules.beta_at(state);
  const int end = min(grad.cols, static_cast<int>(blockIdx.x + 1) * kPiece);
  float squares = 0;
  for (int col = blockIdx.x * kPiece + threadIdx.x * kRun; col < end; col += kPieceStride) {
    const StoredRun stored_grad = StoredRun::load(grad, 0, col);
    const StoredRun stored_momentum = StoredRun::load(momentum, 0, col);
    Values g, m, direction = {}, zeros = {};
    stored_grad.unpack(grad, g);
    stored_momentum.unpack(momentum, m);
    if (state.skipped == 0) {
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        direction[i] = nesterov_direction(beta, g[i] * state.grad_multiplier, m[i]);
        squares += direction[i] * direction[i];
      }
      StoredRun::store(momentum, 0, col, m);
    }
    StoredRun::store(grad, 0, col, zeros);
    StoredRun::store(all.directions, matrix, col, direction);
  }
  const double sum = block_sum(squares);
  if (threadIdx.x == 0) all.partials[matrix * gridDim.x + blockIdx.x] = static_cast<float>(sum);
}

__global__ void sum_pieces_kernel(const float* partials, int pieces, float* squares) {
  double sum = 0;
  for (int piece = threadIdx.x; piece < pieces; piece += kThreads)
    sum += partials[blockIdx.x * pieces + piece];
  sum = block_sum(sum);
  if (threadIdx.x == 0) squares[blockIdx.x] = static_cast<float>(sum);
}

__global__ void normalize_kernel(View x, View y, const float* squares, float margin) {
  const int matrix = blockIdx.y;
  const int col = static_cast<int>(global_thread()) * kRun;
  if (col >= x.cols) return;
  Values values;
  StoredRun::load(x, matrix, col).unpack(x, values);
  const float factor = normalizing_factor(squares[matrix], margin);
#pragma unroll
  for (float& value : values) value *= factor;
  StoredRun::store(y, matrix, col, values);
}

struct Descent {
  View weight, direction;
  const StepState* state;
  DescentRules rules;
  uint64_t rounding_key;
  int32_t first_row;
  TileTarget target;
};

struct Descender : ProducerBase<Loose> {
  static constexpr bool kColumnSums = false;
  struct Loaded {
    StoredRun weight, direction;
  };
  struct Constants {
    float lr;
    int32_t step, skipped;
  };
  const Descent& descent;

  __device__ Constants column(int /*col*/) const {
    return {descent.state->lr, descent.state->step, descent.state->skipped};
  }

  __device__ Loaded load(int row, int col) const {
    return {StoredRun::load(descent.weight, row, col), StoredRun::load(descent.direction, row, col)};
  }

  __device__ void compute(const Constants& step, const Loaded& loaded, int row, int col,
                          Values (&out)[1]) const {
    Values& w = out[0];
    loaded.weight.unpack(descent.weight, w);
    if (step.skipped != 0) return;
    Values direction;
    loaded.direction.unpack(descent.direction, direction);
#pragma unroll
    for (int i = 0; i < kRun; ++i) w[i] = descent.rules.descend(step.lr, w[i], direction[i]);
    if (descent.weight.dtype != DType::f32) {
      const RandomBits noise =
          rounding_noise(descent.rounding_key, step.step, descent.first_row + row, col / kRun);
#pragma unroll
      for (int i = 0; i < kRun; ++i)
        w[i] = round_stochastically(w[i], descent.weight.dtype, noise.half_word(i));
    }
    StoredRun::store(descent.weight, row, col, w);
  }
};

Tensor by_matrix(const Tensor& stack, int64_t count) { return stack.reshaped(count, stack.size() / count); }

}  // namespace

void run(const Launch& launch, const MuonMomentum& op) {
  const int64_t count = std::ssize(op.matrices);
  const Tensor directions = by_matrix(op.directions, count);
  const unsigned pieces = blocks_for(directions.cols, kPiece);
  float* partials = launch.scratch.as<float>();
  for (int64_t first = 0; first < count; first += Momenta::kMost) {
    const int64_t taken = std::min<int64_t>(count - first, Momenta::kMost);
    Momenta all{{},
                {},
                directions.row_range(first, taken),
                partials + first * pieces,
                op.rules,
                op.state.as<StepState>()};
    for (int i = 0; i < taken; ++i) {
      all.grads[i] = by_matrix(op.matrices[first + i].grad, 1);
      all.momenta[i] = by_matrix(op.matrices[first + i].momentum, 1);
    }
    momentum_kernel<<<dim3(pieces, static_cast<unsigned>(taken)), kThreads, 0, launch.stream>>>(all);
  }
  sum_pieces_kernel<<<static_cast<unsigned>(count), kThreads, 0, launch.stream>>>(
      partials, static_cast<int>(pieces), op.squares.as<float>());
}

void run(const Launch& launch, const NormalizeStack& op) {
  const int64_t count = op.squares.size();
  const Tensor x = by_matrix(op.x, count);
  normalize_kernel<<<dim3(blocks_for(x.cols, kPieceStride), static_cast<unsigned>(count)), kThreads, 0,
                     launch.stream>>>(x, by_matrix(op.y, count), op.squares.as<float>(), op.margin);
}

void run(const Launch& launch, const MuonDescent& op) {
  std::vector<Descent> descents;
  for (const MuonDescent::Matrix& one : op.matrices) {
    descents.push_back({one.weight, one.direction, op.state.as<StepState>(), one.rules, one.rounding_key,
                        one.first_row, TileTarget(launch, one.compute, one.weight.rows, one.weight.cols)});
  }
  for (std::size_t first = 0; first < descents.size(); first += TileBatch<Descent>::kMost)
    produce_batch<Descender>(launch, TileBatch(descents, first));
}

}  // namespace quaver::cuda
