#pragma once

#include "kernels/cuda/sm90/fused_tiles.cuh"

// The warps that run the fused GEMM's epilogue, and how their results leave the block.
//
// They take the product a box at a time: 128 rows of 64 columns. A warp has 16 of the rows, and a thread a
// band of four in one run of columns. An epilogue is the state of one thread:
//   Epilogue(arguments, team, first tile); run(tile, next tile, half); finish();
//   static product_factor(arguments), by which the product is multiplied before it is rounded;
//   kStoresProduct, whether the product goes to the GEMM's `out`;
//   kPaired, whether one run takes both halves.
namespace quaver::cuda::fused {

constexpr int kBoxRuns = kBoxCols / kRun;
constexpr int kCodeBoxBytes = kBoxCols * kTile;

// The part of shared memory that the team reads.
struct TeamMemory {
  std::byte product[4][kBoxBytes];
  std::byte transposed[2][kCodeBoxBytes];
};
// What the warps tell each other about a box's columns.
using Exchange = float[kTeamWarps][kBoxCols];

class Team {
 public:
  __device__ Team(TeamMemory& memory, Exchange* exchanges)
      : memory_(memory), exchanges_(exchanges), thread_(threadIdx.x - 2 * kWarpgroup) {
    asm volatile("" : "+r"(thread_));  // or else the thread's index is read again and again, which is slow
  }

  __device__ uint32_t thread() const { return thread_; }
  __device__ uint32_t warp() const { return thread_ / kWarp; }
  __device__ uint32_t lane() const { return thread_ % kWarp; }
  // The thread's place in a box.
  __device__ uint32_t top() const { return thread_ / kBoxRuns * kBand; }
  __device__ uint32_t run() const { return thread_ % kBoxRuns; }
  __device__ uint32_t left() const { return run() * kRun; }

  __device__ uint32_t box(int index) const { return shared_address(memory_.product) + index * kBoxBytes; }
  // Of row r of the thread's band.
  __device__ uint32_t place(int index, int r) const {
    return (box(index) + swizzled(top(), run()) ^ r * 16) + r * kSwizzleBytes;
  }
  __device__ Exchange& exchange(int index) const { return exchanges_[index]; }

  // Transposed codes and column sums take four steps: await_stage; stage_...; publish; then send and
  // write_sums. The first is also a barrier.
  __device__ void await_stage() const {
    if (thread_ == kSender) await_store_reads();
    __syncwarp();
    sync_threads(1, kTileThreads);
  }

  // The band's codes in column i of the run. See columns_map for the order of the columns.
  __device__ void stage_column(int stage, int i, uint32_t codes) const {
    const uint32_t own = swizzled(run(), warp()) + lane() / kBoxRuns * kBand;
    store_shared(shared_address(memory_.transposed[stage]) + own + i * kBoxRuns * kSwizzleBytes, codes);
  }

  __device__ void stage_rows(int stage, const uint2 (&codes)[kBand]) const {
    for_each_column(codes, [&](int i, uint32_t column) { stage_column(stage, i, column); });
  }

  // From the band's sums of a run to the warp's sums of two columns.
  __device__ static float2 warp_sums(Values& sums) {
    scatter_sums<kBoxRuns>(sums);
    return {sums[0], sums[1]};
  }

  __device__ void stage_sums(int index, float2 sums) const {
    *reinterpret_cast<float2*>(&exchange(index)[warp()][left() + lane() / kBoxRuns * 2]) = sums;
  }

  // Only the two warps that read the stage wait.
  __device__ void publish() const {
    warp() >= kSummingWarp ? sync_threads(2, kTileThreads) : arrive_at(2, kTileThreads);
    if (thread_ == kSender) fence_async_proxy();
  }

  // `row` and `col` are the box's place before it was transposed.
  __device__ void send(const CUtensorMap& columns, int stage, int row, int col) const {
    if (thread_ == kSender) store_columns(columns, col, row, shared_address(memory_.transposed[stage]));
  }

  // `factor` multiplies them.
  __device__ void write_sums(int index, float factor, float* out) const {
    if (warp() != kSummingWarp) return;
    float2 total = {};
#pragma unroll
    for (const auto& sums : exchange(index)) {
      const float2 own = reinterpret_cast<const float2*>(sums)[lane()];
      total = {total.x + own.x, total.y + own.y};
    }
    reinterpret_cast<float2*>(out)[lane()] = {total.x * factor, total.y * factor};
  }

  // Shared memory must outlive the last stores.
  __device__ void finish() const {
    if (thread_ == kSender) await_store_reads();
  }

 private:
  static constexpr int kSummingWarp = kTeamWarps - 2;
  static constexpr int kSender = (kTeamWarps - 1) * kWarp;

  TeamMemory& memory_;
  Exchange* exchanges_;
  uint32_t thread_;
};

// A thread's band in a matrix that is cut into boxes. The compiler would work each address out anew, with
// products of 64 bits, if it could see where the pointers come from.
template <typename T>
class OwnBand {
 public:
  __device__ OwnBand(const View& view, uint32_t row, uint32_t col)
      : view_(view), first_(view.at<T>(row, col)) {
    asm volatile("" : "+l"(first_));
  }

  // To the box at this place.
  __device__ void move_to(uint32_t row, uint32_t col) {
    here_ = reinterpret_cast<std::byte*>(first_) + (uint64_t{row} * pitch() + col * uint32_t{sizeof(T)});
    asm volatile("" : "+l"(here_));
  }

  // Row r of the band, `cols` further right.
  __device__ std::byte* at(int r, uint32_t cols = 0) const {
    return here_ + (r * pitch() + cols * uint32_t{sizeof(T)});
  }

  // For what is read once.
  __device__ uint4 load(int r, uint32_t cols) const {
    return __ldcs(reinterpret_cast<const uint4*>(at(r, cols)));
  }

  __device__ void store(int r, uint32_t cols, const uint2& codes) const {
    asm volatile("st.global.v2.b32 [%0], {%1, %2};" ::"l"(at(r, cols)), "r"(codes.x), "r"(codes.y));
  }

  __device__ void store(int r, uint32_t cols, const uint4& run) const {
    __stcs(reinterpret_cast<uint4*>(at(r, cols)), run);
  }

 private:
  __device__ uint32_t pitch() const { return static_cast<uint32_t>(view_.stride) * sizeof(T); }

  const View& view_;
  T* first_;
  std::byte* here_ = nullptr;
};

}  // namespace quaver::cuda::fused
