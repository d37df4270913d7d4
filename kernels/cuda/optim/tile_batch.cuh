#pragma once

#include <vector>

#include "kernels/cuda/common/tiles.cuh"

// One launch updates many parameters, so that small ones do not leave the GPU idle.
namespace quaver::cuda {

// An item has a TileTarget `target`. A batch is as many as fit in a kernel's 32 KB of arguments.
template <typename Item>
struct TileBatch {
  static constexpr int kMost = 96;
  Item items[kMost] = {};
  int first_tile[kMost + 1] = {};
  int count = 0;

  TileBatch(const std::vector<Item>& all, std::size_t first) {
    for (; count < kMost && first + count < all.size(); ++count) {
      items[count] = all[first + count];
      first_tile[count + 1] = first_tile[count] + items[count].target.tiles();
    }
  }
};

template <typename Producer, typename Item>
__global__ void __launch_bounds__(kTileThreads, 2)
    batch_kernel(const __grid_constant__ TileBatch<Item> batch) {
  int index = 0;
  for (int step = 64; step > 0; step /= 2) {
    if (index + step < batch.count && batch.first_tile[index + step] <= blockIdx.x) index += step;
  }
  const Item& item = batch.items[index];
  produce_tile(Producer{{}, item}, item.target, blockIdx.x - batch.first_tile[index]);
}

// The producer's one member is a reference to its item.
template <typename Producer, typename Item>
void produce_batch(const Launch& launch, const TileBatch<Item>& batch) {
  batch_kernel<Producer><<<batch.first_tile[batch.count], kTileThreads, 0, launch.stream>>>(batch);
}

}  // namespace quaver::cuda
