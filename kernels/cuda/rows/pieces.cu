#include "kernels/cuda/common/access.cuh"
#include "kernels/cuda/ops.h"

// Each of these runs a few times in a pass, so they are written for plainness.
namespace quaver::cuda {
namespace {

constexpr int kPieceThreads = 256;

__global__ void number_rows_kernel(int64_t first, int64_t length, int64_t rows, int32_t* samples,
                                   int32_t* places) {
  const int64_t row = global_thread();
  if (row >= rows) return;
  samples[row] = static_cast<int32_t>((first + row) / length);
  places[row] = static_cast<int32_t>((first + row) % length);
}

__global__ void place_ids_kernel(const int32_t* ids, IdRange piece, int64_t rows, int32_t* or_any,
                                 int32_t* or_end) {
  const int64_t row = global_thread();
  if (row >= rows) return;
  or_any[row] = piece.place_or_any(ids[row]);
  or_end[row] = piece.place_or_end(ids[row]);
}

// A block takes one row.
__global__ void zero_other_rows_kernel(const int32_t* ids, IdRange piece, View x) {
  if (piece.holds(ids[blockIdx.x])) return;
  for (int col = threadIdx.x; col < x.cols; col += blockDim.x) x.set(blockIdx.x, col, 0);
}

__global__ void merge_losses_kernel(LossPieces pieces) {
  const int64_t row = global_thread();
  if (row < pieces.rows) pieces.merge(row);
}

}  // namespace

void run(const Launch& launch, const NumberRows& op) {
  number_rows_kernel<<<blocks_for(op.samples.rows, kPieceThreads), kPieceThreads, 0, launch.stream>>>(
      op.first, op.length, op.samples.rows, op.samples.as<int32_t>(), op.places.as<int32_t>());
}

void run(const Launch& launch, const PlaceIds& op) {
  place_ids_kernel<<<blocks_for(op.ids.rows, kPieceThreads), kPieceThreads, 0, launch.stream>>>(
      op.ids.as<int32_t>(), op.piece, op.ids.rows, op.or_any.as<int32_t>(), op.or_end.as<int32_t>());
}

void run(const Launch& launch, const ZeroOtherRows& op) {
  zero_other_rows_kernel<<<static_cast<unsigned>(op.x.rows), kPieceThreads, 0, launch.stream>>>(
      op.ids.as<int32_t>(), op.piece, op.x);
}

void run(const Launch& launch, const MergeLosses& op) {
  merge_losses_kernel<<<blocks_for(op.losses.rows, kPieceThreads), kPieceThreads, 0, launch.stream>>>(
      op.view());
}

}  // namespace quaver::cuda
