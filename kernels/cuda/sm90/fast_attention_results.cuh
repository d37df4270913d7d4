#pragma once

#include "kernels/cuda/sm90/fast_attention.cuh"

// Takes a warpgroup's 64 x 64 result from its accumulators to memory. The products keep shared memory slow
// to answer, so each form crosses it once, and is as narrow as it can be by then.
namespace quaver::cuda::fast {

class ResultWriter {
 public:
  __device__ explicit ResultWriter(const Sink& sink)
      : sink_(sink), scale_(sink.slot ? sink.slot->scale : 1) {}

  // A warp writes its rows in BF16, through its own quarter of `stage`. `row` is the warpgroup's first.
  // Here and below, `rows` says how many of the 64 exist; the others must be zero.
  __device__ static void write_wide(const View& out, uint32_t stage, const float* sums, int row, int col,
                                    int rows) {
    const int first = warp() * kWarpRows;
    store_sums(stage + first * kSwizzleBytes, sums);
    __syncwarp();
    uint4 runs[4];
#pragma unroll
    for (int i = 0; i < 4; ++i)
      runs[i] = load_shared(stage + swizzled(first + 4 * i + lane() / 8, lane() % 8));
    __syncwarp();
    uint16_t* target = out.at<uint16_t>(row + first + lane() / 8, col + lane() % 8 * kRun);
    // The compiler splits a plain assignment here into stores of 4 bytes.
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (first + 4 * i + lane() / 8 < rows)
        __stwb(reinterpret_cast<uint4*>(target + 4 * i * out.stride), runs[i]);
    }
  }

  // Leaves a warp's FP8 codes in `stage`, of kCodeBytes. Once the warpgroup has met, they can be read.
  __device__ void stage_codes(uint32_t stage, const float* sums) {
    sink_.e5m2 ? encode<true>(stage, sums) : encode<false>(stage, sums);
  }

  // A thread's share of both forms, on its way from the stage to memory. Loads are slow to return, so all are
  // made before the first is used.
  struct Codes {
    uint4 rows[2];
    uint32_t columns[8];
  };

  // Of the transposed form a warp takes 16 columns, and a thread 16 rows of two of them, two rows a word.
  __device__ static Codes read_codes(uint32_t stage) {
    Codes codes;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      codes.rows[i] = load_shared(stage + place(own_row(i), lane() % 4));
      const int source = lane() % 8 / 2 * 16 + 8 * i + lane() / 8 * 2 + lane() % 2;
      load_transposed_matrices(stage + place(source, warp()), &codes.columns[4 * i]);
    }
    return codes;
  }

  __device__ void write_codes(const Codes& codes, int row, int col, int rows) const {
    if (sink_.rows) write_rows(codes.rows, row, col, rows);
    if (sink_.columns) write_columns(codes.columns, row, col, rows);
  }

  // The sums of a warp's rows, two columns a lane.
  __device__ static float2 column_sums(const float* sums) {
    float columns[16];
#pragma unroll
    for (int i = 0; i < 16; ++i) columns[i] = sums[i / 2 * 4 + i % 2] + sums[i / 2 * 4 + 2 + i % 2];
    scatter_sums<4>(columns);
    return {columns[0], columns[1]};
  }

  __device__ static void add_to(float* totals, float2 sums) {
    atomicAdd(totals + 2 * lane(), sums.x);
    atomicAdd(totals + 2 * lane() + 1, sums.y);
  }

  __device__ void finish() const {
    if (sink_.record_amax) raise_amax(&sink_.slot->amax, amax_);
  }

  static constexpr int kCodeBytes = kGroupRows * kPanel;

 private:
  __device__ static int lane() { return threadIdx.x % kWarp; }
  __device__ static int warp() { return threadIdx.x % kWarpgroup / kWarp; }

  __device__ static int own_row(int i) { return warp() * kWarpRows + 8 * i + lane() / 4; }

  // The offset of a row's 16 codes. Their pairs come from its two runs in turn, as a thread holds them.
  // Neither eight neighbouring rows nor the eight that write_columns reads together share a bank.
  __device__ static uint32_t place(uint32_t row, uint32_t chunk) {
    return row * kPanel + (chunk ^ row / 2 % 4 ^ row / 16) * 16;
  }

  template <bool kE5m2>
  __device__ void encode(uint32_t stage, const float* sums) {
    uint32_t words[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float* s = sums + i / 2 * 8 + i % 2 * 2;
      const float amax =
          max_or_nan(max_or_nan(fabsf(s[0]), fabsf(s[1])), max_or_nan(fabsf(s[4]), fabsf(s[5])));
      amax_ = max_or_nan(amax_, amax);
      words[i] = encode_four<kE5m2>(s[0] * scale_, s[1] * scale_, s[4] * scale_, s[5] * scale_);
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      store_matrices(stage + place(warp() * kWarpRows + lane() % 16, 2 * i + lane() / 16), words[4 * i],
                     words[4 * i + 1], words[4 * i + 2], words[4 * i + 3]);
    }
  }

  __device__ void write_rows(const uint4 (&runs)[2], int row, int col, int rows) const {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int own = own_row(i);
      if (own >= rows) continue;
      const uint4& mixed = runs[i];
      *reinterpret_cast<uint4*>(sink_.rows.at<uint8_t>(row + own, col + lane() % 4 * 16)) = {
          __byte_perm(mixed.x, mixed.y, 0x5410), __byte_perm(mixed.z, mixed.w, 0x5410),
          __byte_perm(mixed.x, mixed.y, 0x7632), __byte_perm(mixed.z, mixed.w, 0x7632)};
    }
  }

  __device__ void write_columns(const uint32_t (&words)[8], int row, int col, int rows) const {
    if (lane() % 4 * 16 >= rows) return;
    const int first = col + warp() * 16 + lane() / 4 % 2 * kRun + lane() / 8 * 2;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const uint32_t pick = i == 0 ? 0x6420 : 0x7531;
      *reinterpret_cast<uint4*>(sink_.columns.at<uint8_t>(first + i, row + lane() % 4 * 16)) = {
          __byte_perm(words[0], words[1], pick), __byte_perm(words[2], words[3], pick),
          __byte_perm(words[4], words[5], pick), __byte_perm(words[6], words[7], pick)};
    }
  }

  const Sink& sink_;
  float scale_;
  float amax_ = 0;
};

}  // namespace quaver::cuda::fast
