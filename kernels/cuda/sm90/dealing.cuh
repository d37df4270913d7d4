#pragma once

#include "kernels/cuda/sm90/hopper.cuh"

// How persistent kernels share out their units of work. Each block, or pair of blocks, starts on the unit of
// its own index, and then takes the next that nobody has. So units may differ in length, and a collective
// that holds some multiprocessors costs only their share. No sum depends on who takes which unit.
namespace quaver::cuda {

struct UnitCounter {
  uint32_t* taken = nullptr;  // Launch::counter
  int units = 0;

  // Sets `number` to 0, 1, 2 and so on, in threads that are `chosen`. There must be one call for each unit
  // that is begun, since the last of those puts the counter back to 0. The thread need not wait here.
  __device__ void draw(uint32_t& number, bool chosen) const {
    asm volatile("{.reg .pred p; setp.ne.b32 p, %3, 0; @p atom.relaxed.gpu.global.inc.u32 %0, [%1], %2;}"
                 : "+r"(number)
                 : "l"(taken), "r"(units - 1), "r"(int{chosen}));
  }
};

// The first lane's, in a way that tells the compiler that all lanes agree.
__device__ inline int4 uniform(const int4& v) {
  return {__shfl_sync(kWholeWarp, v.x, 0), __shfl_sync(kWholeWarp, v.y, 0), __shfl_sync(kWholeWarp, v.z, 0),
          __shfl_sync(kWholeWarp, v.w, 0)};
}

// For one block. The warp that loads leads, and tells the others. A unit is four numbers, of which the first
// is not negative.
class UnitQueue {
 public:
  __device__ void init(int following_warps) {
    for (int i = 0; i < 2; ++i) {
      posted_[i].init(1);
      taken_[i].init(following_warps);
    }
  }

  template <typename Describe, typename Body>
  __device__ void lead(const UnitCounter& counter, Describe describe, Body body) {
    const bool first_lane = threadIdx.x % kWarp == 0;
    RingPosition<2> ring;
#pragma unroll 1
    for (int index = blockIdx.x;; ring.advance()) {
      const int4 unit = uniform(index < counter.units ? describe(index) : int4{-1, 0, 0, 0});
      if (first_lane) {
        taken_[ring.index].wait(ring.parity ^ 1);
        units_[ring.index] = unit;
        posted_[ring.index].arrive();
      }
      __syncwarp();
      if (unit.x < 0) return;
      body(unit);
      uint32_t number = 0;
      counter.draw(number, first_lane);
      index = gridDim.x + __shfl_sync(kWholeWarp, number, 0);
    }
  }

  // `body` also learns whether the unit is an odd one of this block's.
  template <typename Body>
  __device__ void follow(Body body) {
#pragma unroll 1
    for (RingPosition<2> ring;; ring.advance()) {
      int4 unit = {};
      posted_[ring.index].wait(ring.parity);
      if (threadIdx.x % kWarp == 0) {
        unit = units_[ring.index];
        taken_[ring.index].arrive();
      }
      unit = uniform(unit);
      if (unit.x < 0) return;
      body(unit, ring.index == 1);
    }
  }

 private:
  int4 units_[2];
  Barrier posted_[2], taken_[2];
};

// For a cluster of two blocks, whose units are indices. The one after the `turn`-th is posted to both blocks.
// Nobody says that it has been read: the kernel must keep its readers within kTurns of the poster.
class PairQueue {
 public:
  static constexpr int kTurns = 8;

  __device__ void init() {
    for (Barrier& barrier : posted_) barrier.init(1);
  }

  // One thread of the cluster calls it.
  __device__ void post(uint32_t turn, int index) {
    for (int block = 0; block < 2; ++block)
      posted_[turn % kTurns].deliver_in(block, shared_address(&indices_[turn % kTurns]), index);
  }

  __device__ int after(uint32_t turn) {
    posted_[turn % kTurns].wait(turn / kTurns % 2);
    return indices_[turn % kTurns];
  }

 private:
  int indices_[kTurns];
  Barrier posted_[kTurns];
};

}  // namespace quaver::cuda
