#include "kernels/cuda/sm90/fused_gemm.h"
#include "kernels/cuda/sm90/tensor_products.cuh"

// The fused GEMM with the rotary embedding, for heads of one box or two.
namespace quaver::cuda::fused {
namespace {

class RotateEpilogue {
 public:
  struct Arguments {
    View out, angles;
    const int32_t* positions;
    int sequence;
    int rows;
    int turned_cols;
  };
  static constexpr bool kStoresProduct = false;
  static constexpr bool kPaired = false;

  __device__ static float product_factor(const Arguments& /*args*/) { return 1; }

  __device__ RotateEpilogue(const Arguments& args, const Team& team, const Tile& /*first*/)
      : args_(args), team_(team), out_(args.out, team.top(), team.left()) {}

  // A thread's runs in the half's two boxes turn by the same angles.
  __device__ void run(const Tile& tile, const Tile& /*next*/, int half) {
    const int col = tile.col + half * kTile;
    const bool narrow = args_.angles.cols == kBoxCols;
    const int pairs = args_.angles.cols / 2;
    out_.move_to(tile.row(), col);
#pragma unroll 2
    for (int r = 0; r < kBand; ++r) {
      const int row = tile.row() + team_.top() + r;
      Floats::Raw cosines = {}, sines = {};
      if (col < args_.turned_cols) {
        const int own = min(row, args_.rows - 1);
        const int position = args_.positions != nullptr ? args_.positions[own] : own % args_.sequence;
        cosines = Floats::load(args_.angles, position, team_.left() & (pairs - 1));
        sines = Floats::load(args_.angles, position, pairs + (team_.left() & (pairs - 1)));
      }
#pragma unroll
      for (int box = 0; box < 2; ++box) {
        const int left = col + box * kBoxCols;
        const uint32_t place = team_.place(2 * half + box, r);
        uint4 run = load_shared(place);
        if (left < args_.turned_cols) {
          const uint32_t partner = narrow ? place ^ kSwizzleBytes / 2 : team_.place(2 * half + 1 - box, r);
          const bool first = narrow ? team_.run() < kBoxRuns / 2 : box == 0;
          run = turn(run, load_shared(partner), first, cosines.values, sines.values);
        }
        if (row < args_.rows && left < args_.out.cols) out_.store(r, box * kBoxCols, run);
      }
    }
  }

  __device__ void finish() const {}

 private:
  // `first` says that the run holds the first of each pair.
  __device__ static uint4 turn(const uint4& run, uint4 partner, bool first, const Values& cosines,
                               const Values& sines) {
    const uint32_t signs = first ? 0x80008000 : 0;
    Values own, other;
    Bf16::unpack(run, own);
    Bf16::unpack({partner.x ^ signs, partner.y ^ signs, partner.z ^ signs, partner.w ^ signs}, other);
#pragma unroll
    for (int i = 0; i < kRun; ++i) own[i] = own[i] * cosines[i] + other[i] * sines[i];
    return Bf16::pack(own);
  }

  const Arguments& args_;
  const Team& team_;
  OwnBand<uint16_t> out_;
};

}  // namespace

void run(const Launch& launch, const GemmRotate& op) {
  const Rotate& rotate = op.rotate;
  const RotateEpilogue::Arguments args{op.gemm.out,
                                       rotate.angles,
                                       rotate.positions.as<int32_t>(),
                                       static_cast<int>(rotate.sequence),
                                       static_cast<int>(op.gemm.out.rows),
                                       static_cast<int>(rotate.x.cols)};
  op.gemm.bias ? start<TensorScaling, DType::e4m3, RotateEpilogue, true>(launch, op.gemm, args)
               : start<TensorScaling, DType::e4m3, RotateEpilogue>(launch, op.gemm, args);
}

}  // namespace quaver::cuda::fused
