#include "kernels/cuda/sm90/block_products.cuh"
#include "kernels/cuda/sm90/fused_activation.cuh"
#include "kernels/cuda/sm90/fused_gemm.h"
#include "kernels/cuda/sm90/fused_softmax.cuh"

// The fused GEMM with block scales. Half a tile is one block of scales in either direction, so the
// activations hold all of it, in BF16, before they write any.
namespace quaver::cuda::fused {
namespace {

struct BlockArguments {
  CUtensorMap columns;
  ActivationInputs in;
  View rows, row_scales, column_scales;
  ScaleSlot* watcher;
  TileTarget sums;

  template <typename Op>
  BlockArguments(const Launch& launch, const Op& op, const CastOut& out)
      : columns(columns_map(op.then.columns)),
        in(op),
        rows(op.then.rows),
        row_scales(op.then.row_scales),
        column_scales(op.then.columns ? op.then.column_scales : Tensor{}),
        watcher(op.then.watcher.template as<ScaleSlot>()),
        sums(launch, out, op.x.rows, in.width) {}
};

// A thread's share of 128 x 128 values: its band in each of two boxes.
using Held = uint4[2][kBand];

// The larger magnitudes of two pairs, with any sign. It keeps a NaN.
__device__ uint32_t larger_magnitudes(uint32_t a, uint32_t b) {
  asm("max.NaN.xorsign.abs.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

// A pair times a pair of powers of two, which is exact.
__device__ float2 scaled(uint32_t pair, uint32_t scales) {
  asm("mul.rn.bf16x2 %0, %0, %1;" : "+r"(pair) : "r"(scales));
  return Pair<DType::bf16>::unpack(pair);
}

template <DType kType>
class BlockWriter {
 public:
  __device__ BlockWriter(const BlockArguments& args, const Team& team)
      : args_(args), team_(team), rows_(args.rows, team.top(), team.left()) {}

  // `sums` is optional, and has each box's Team::warp_sums.
  __device__ void write(const Held& held, int row, int col, const float2* sums = nullptr) {
    const bool sums_wanted = sums != nullptr && args_.sums.partials != nullptr;
    if (args_.column_scales) share_column_amaxes(held);
    write_rows(held, row, col);
    if (!args_.column_scales && !sums_wanted) return;
    team_.await_stage();
    if (args_.column_scales) stage_columns(held, row, col);
#pragma unroll
    for (int box = 0; box < 2 && sums_wanted; ++box) team_.stage_sums(box, sums[box]);
    team_.publish();
#pragma unroll
    for (int box = 0; box < 2; ++box) {
      const int left = col + box * kBoxCols;
      if (args_.column_scales) team_.send(args_.columns, box, row, left);
      if (sums_wanted)
        team_.write_sums(box, 1, args_.sums.partials + int64_t{row / kTile} * args_.in.width + left);
    }
    __syncwarp();
    turn_ ^= 1;
  }

  __device__ void finish() const {
    if (args_.watcher != nullptr) raise_amax(&args_.watcher->amax, amax_);
  }

 private:
  static constexpr bool kE5m2 = kType == DType::e5m2;

  // measured_scale's power of two, by the bits alone: both types end at 1.75 times a power of two. It stops
  // at 2^126, so that the inverse is a normal number.
  __device__ static float scale_of(float amax) {
    constexpr int kLargestExponent = kE5m2 ? 15 : 8;
    const int exponent = (__float_as_int(fabsf(amax)) + 0x1FFFFF) >> 23;
    return usable_amax(fabsf(amax)) ? __int_as_float(min(254 + kLargestExponent - exponent, 253) << 23) : 1;
  }
  __device__ static float inverse_of(float scale) {
    return __int_as_float((254 << 23) - __float_as_int(scale));
  }

  __device__ void write_rows(const Held& held, int row, int col) {
    float scales[kBand];
    rows_.move_to(row, col);
#pragma unroll
    for (int r = 0; r < kBand; r += 2) {
      uint32_t tops[2];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        tops[i] = held[0][r + i].x;
#pragma unroll
        for (int word = 1; word < 8; ++word)
          tops[i] = larger_magnitudes(tops[i], word_of(held[word / 4][r + i], word % 4));
      }
      uint32_t both =
          larger_magnitudes(__byte_perm(tops[0], tops[1], 0x5410), __byte_perm(tops[0], tops[1], 0x7632));
#pragma unroll
      for (int distance = kBoxRuns / 2; distance > 0; distance /= 2)
        both = larger_magnitudes(both, __shfl_xor_sync(kWholeWarp, both, distance));
      const float2 amaxes = Pair<DType::bf16>::unpack(both);
      amax_ = max_or_nan(amax_, max_or_nan(fabsf(amaxes.x), fabsf(amaxes.y)));
      scales[r] = scale_of(amaxes.x);
      scales[r + 1] = scale_of(amaxes.y);
    }
    if (team_.run() == 0) {
      *args_.row_scales.at<float4>(0, (col / kTile * args_.row_scales.stride + row + team_.top()) / 4) = {
          inverse_of(scales[0]), inverse_of(scales[1]), inverse_of(scales[2]), inverse_of(scales[3])};
    }
#pragma unroll
    for (int i = 0; i < 2 * kBand; ++i) {
      Values values;
#pragma unroll
      for (int word = 0; word < 4; ++word) {
        const float2 pair =
            scaled(word_of(held[i % 2][i / 2], word), Pair<DType::bf16>::pack(scales[i / 2], scales[i / 2]));
        values[2 * word] = pair.x;
        values[2 * word + 1] = pair.y;
      }
      rows_.store(i / 2, i % 2 * kBoxCols, encode_run<kE5m2>(values));
    }
  }

  // Each lane answers for four columns: half a run of one box. The exchanges take turns, since a warp may be
  // here again while another still reads.
  __device__ uint2& own_amaxes(int warp) const {
    return reinterpret_cast<uint2*>(team_.exchange(2 + turn_)[warp])[team_.lane()];
  }

  __device__ void share_column_amaxes(const Held& held) const {
    uint32_t tops[8];
#pragma unroll
    for (int word = 0; word < 8; ++word) {
      tops[word] = word_of(held[word / 4][0], word % 4);
#pragma unroll
      for (int r = 1; r < kBand; ++r)
        tops[word] = larger_magnitudes(tops[word], word_of(held[word / 4][r], word % 4));
    }
    scatter<kBoxRuns>(tops, larger_magnitudes);
    own_amaxes(team_.warp()) = {tops[0], tops[1]};
  }

  __device__ void stage_columns(const Held& held, int row, int col) const {
    uint2 tops = own_amaxes(0);
#pragma unroll
    for (int warp = 1; warp < kTeamWarps; ++warp) {
      const uint2 other = own_amaxes(warp);
      tops = {larger_magnitudes(tops.x, other.x), larger_magnitudes(tops.y, other.y)};
    }
    const float2 low = Pair<DType::bf16>::unpack(tops.x);
    const float2 high = Pair<DType::bf16>::unpack(tops.y);
    const float own[] = {scale_of(low.x), scale_of(low.y), scale_of(high.x), scale_of(high.y)};
    if (team_.warp() == 1) {
      const int first = col + team_.lane() / 16 * kBoxCols + team_.left() + team_.lane() / kBoxRuns % 2 * 4;
      *args_.column_scales.at<float4>(0, (row / kTile * args_.column_scales.stride + first) / 4) = {
          inverse_of(own[0]), inverse_of(own[1]), inverse_of(own[2]), inverse_of(own[3])};
    }
    const uint32_t pairs[] = {Pair<DType::bf16>::pack(own[0], own[1]),
                              Pair<DType::bf16>::pack(own[2], own[3])};
#pragma unroll
    for (int word = 0; word < 8; ++word) {
      const uint32_t scales = __shfl_sync(kWholeWarp, pairs[word % 2], word / 2 * kBoxRuns + team_.run());
      float2 v[kBand];
#pragma unroll
      for (int r = 0; r < kBand; ++r) v[r] = scaled(word_of(held[word / 4][r], word % 4), scales);
      team_.stage_column(word / 4, word % 4 * 2, encode_four<kE5m2>(v[0].x, v[1].x, v[2].x, v[3].x));
      team_.stage_column(word / 4, word % 4 * 2 + 1, encode_four<kE5m2>(v[0].y, v[1].y, v[2].y, v[3].y));
    }
  }

  const BlockArguments& args_;
  const Team& team_;
  OwnBand<uint8_t> rows_;
  float amax_ = 0;
  int turn_ = 0;
};

template <Activation kKind, bool kGated>
class ActivateEpilogue {
 public:
  using Arguments = BlockArguments;
  static constexpr bool kStoresProduct = true;
  static constexpr bool kPaired = kGated;

  __device__ static float product_factor(const Arguments& /*args*/) { return 1; }

  __device__ ActivateEpilogue(const Arguments& args, const Team& team, const Tile& /*first*/)
      : in_(args.in), team_(team), writer_(args, team) {}

  __device__ void run(const Tile& tile, const Tile& /*next*/, int half) {
    const int col = tile.col + half * kTile;
    Held held;
#pragma unroll
    for (int box = 0; box < 2; ++box) {
      const int left = col + box * kBoxCols + team_.left();
      Values other;
      if (!kGated) Bf16::unpack(in_.bias_at(left), other);
#pragma unroll
      for (int r = 0; r < kBand; ++r) {
        Values y;
        if (kGated) Bf16::unpack(load_shared(team_.place(2 + box, r)), other);
        activate_twice<kKind, kGated>(load_shared(team_.place(2 * half + box, r)), other, y);
#pragma unroll
        for (float& value : y) value /= 2;
        held[box][r] = Bf16::pack(y);
      }
    }
    writer_.write(held, tile.row(), col);
  }

  __device__ void finish() const { writer_.finish(); }

 private:
  const ActivationInputs& in_;
  const Team& team_;
  BlockWriter<DType::e4m3> writer_;
};

// The registers hold one part. The other factor's gradient waits in the product's place.
template <Activation kKind, bool kGated, DType kType>
class ActivateGradEpilogue {
  static constexpr int kParts = kGated ? 2 : 1;

 public:
  using Arguments = BlockArguments;
  static constexpr bool kStoresProduct = false;
  static constexpr bool kPaired = false;

  __device__ static float product_factor(const Arguments& /*args*/) { return 0.5F; }

  __device__ ActivateGradEpilogue(const Arguments& args, const Team& team, const Tile& /*first*/)
      : in_(args.in),
        team_(team),
        writer_(args, team),
        prefetch_(args.in, team),
        source_(args.in.x, team.top(), team.left()) {}

  __device__ void run(const Tile& tile, const Tile& next, int half) {
    const int col = tile.col + half * kTile;
    Held held;
    uint4 x[kBand][kParts];
    const auto request = [&](int box, int r) {
#pragma unroll
      for (int part = 0; part < kParts; ++part)
        x[r][part] = source_.load(r, box * kBoxCols + part * in_.width);
    };
    source_.move_to(tile.row(), col);
#pragma unroll
    for (int r = 0; r < kBand; ++r) request(0, r);
    float2 warp_sums[2];
#pragma unroll
    for (int box = 0; box < 2; ++box) {
      Values other, sums = {};
      if (!kGated) Bf16::unpack(in_.bias_at(col + box * kBoxCols + team_.left()), other);
#pragma unroll
      for (int r = 0; r < kBand; ++r) {
        Values grad, dx;
        Bf16::unpack(load_shared(team_.place(2 * half + box, r)), grad);
        if (kGated) Bf16::unpack(x[r][kParts - 1], other);
        differentiate<kKind, kGated>(x[r][0], other, grad, dx);
#pragma unroll
        for (int i = 0; i < kRun; ++i) sums[i] += dx[i];
        held[box][r] = Bf16::pack(dx);
        if (kGated) store_shared(team_.place(2 * half + box, r), Bf16::pack(grad));
        if (box == 0) request(1, r);
        __syncwarp();  // keeps the rows apart, or else the registers overflow
      }
      if (!kGated) warp_sums[box] = Team::warp_sums(sums);
    }
#pragma unroll 1
    for (int part = 0; part < kParts; ++part) {
#pragma unroll
      for (int i = 0; i < 2 * kBand && part == 1; ++i)
        held[i / kBand][i % kBand] = load_shared(team_.place(2 * half + i / kBand, i % kBand));
#pragma unroll
      for (int box = 0; box < 2 && part == kParts - 1; ++box) {
        const int2 place = box_place(tile, next, 2 * half + 2 + box);
        prefetch_(place.x, place.y);
      }
      writer_.write(held, tile.row(), col + part * in_.width, kGated ? nullptr : warp_sums);
    }
  }

  __device__ void finish() const { writer_.finish(); }

 private:
  const ActivationInputs& in_;
  const Team& team_;
  BlockWriter<kType> writer_;
  Prefetcher<kGated> prefetch_;
  OwnBand<uint16_t> source_;
};

}  // namespace

void run_blockwise(const Launch& launch, const GemmActivate& op) {
  const BlockArguments args(launch, op.activate, op.activate.y);
  with_fusable(op.activate, [&]<Activation kKind, bool kGated>() {
    start<BlockScaling, DType::e4m3, ActivateEpilogue<kKind, kGated>>(launch, op.gemm, args);
  });
}

void run_blockwise(const Launch& launch, const GemmActivateGrad& op) {
  using enum DType;
  const BlockArguments args(launch, op.activate, op.activate.dx);
  with_fusable(op.activate, [&]<Activation kKind, bool kGated>() {
    if (op.gemm.a.data.dtype == e5m2)
      return start<BlockScaling, e5m2, ActivateGradEpilogue<kKind, kGated, e5m2>>(launch, op.gemm, args);
    start<BlockScaling, e4m3, ActivateGradEpilogue<kKind, kGated, e4m3>>(launch, op.gemm, args);
  });
  args.sums.add_column_sums(launch, op.activate.dx);
}

void run_blockwise(const Launch& launch, const GemmCrossEntropy& op) {
  run_cross_entropy<BlockScaling>(launch, op);
}

}  // namespace quaver::cuda::fused
