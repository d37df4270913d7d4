#pragma once

#include "kernels/choice/kernel.h"
#include "kernels/ops/op.h"

// Which kernel serves an op on a card. These functions read shapes, types and alignment, and never data. The
// GPU launches what they say, and the dry device lists what they say is slow.
namespace quaver {

Choice choose(const Attention& op, const Target& target);
Choice choose(const AttentionGrad& op, const Target& target);
Choice choose(const AttentionGradCast& op, const Target& target);

// Whether Hopper's backward pass has so few and long units of work, one for each key head and block of keys,
// that it gives each query head its own.
bool deals_by_query_head(const AttentionInputs& in);

// Where the fused kernel is possible, timing may still prefer cuBLASLt.
Choice choose(const Gemm& op, const Target& target);
Choice choose(const GemmActivate& op, const Target& target);
Choice choose(const GemmActivateGrad& op, const Target& target);
Choice choose(const GemmRotate& op, const Target& target);
Choice choose(const GemmCrossEntropy& op, const Target& target);
Choice choose(const StackedGemm& op, const Target& target);

Choice choose(const AddNorm& op, const Target& target);
Choice choose(const AddNormGrad& op, const Target& target);
Choice choose(const NormRotate& op, const Target& target);
Choice choose(const NormRotateGrad& op, const Target& target);

Choice choose_any(const Op& op, const Target& target);

// Throws Error if no kernel of the card can run the op. Gives the bytes that it needs there after its
// scratch.
int64_t check_on_card(const Op& op, const Target& target);

// Where cuDNN has refused what it was chosen for.
Kernel attention_without_cudnn(const AttentionInputs& in);

// A block of a norm's kernel spans the width, and gathers a strip of rows in shared memory to transpose them.
struct NormTiling {
  static constexpr int kRun = 8;                // columns to a thread
  static constexpr int kStaticBytes = 2 << 10;  // of shared memory, for the rows' sums

  int threads = 0;
  int strip_rows = 0;
  int shared_bytes = 0;           // besides those
  bool transposes_apart = false;  // no strip fits, so a pass of its own writes the transposed form

  // In words. The 4 extra ones put the two halves of a column in different banks.
  QUAVER_SHARED static int pitch(int threads) { return threads * kRun + 4; }
};
// `fills_card` if strips of 32 rows would give most multiprocessors a block.
NormTiling tile_norm(int64_t width, const CastOut& out, const Card& card, bool fills_card);

// Whether Hopper's own attention takes such heads. Packed samples with others take the portable kernel.
bool has_hopper_heads(DType dtype, int64_t head_dim, bool biased);
// What keeps packed samples from the tensor cores, or nothing. Such samples are faster padded.
std::string packing_obstacle(DType dtype, int64_t head_dim, bool biased, const Target& target);

// The pairings that the fused GEMM is compiled for, which are those that the model families use.
constexpr bool is_fusable(Activation kind, bool gated) {
  return gated ? kind != Activation::relu : kind != Activation::silu;
}

// Whether it is absent, or each run of 8 columns is whole and aligned to 16 bytes.
inline bool is_packed(const Tensor& x) {
  return !x || (reinterpret_cast<uintptr_t>(x.data) % 16 == 0 && x.cols % 8 == 0 &&
                (x.stride % 8 == 0 || x.rows == 1));
}

}  // namespace quaver
