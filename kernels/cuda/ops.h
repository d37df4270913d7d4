#pragma once

#include "kernels/cuda/runtime.h"
#include "kernels/ops/op.h"

// The ops that run in our own kernels. The device checks for a failed launch afterwards.
namespace quaver::cuda {

void run(const Launch& launch, const Zero& op);
void run(const Launch& launch, const Initialize& op);
void run(const Launch& launch, const Cast& op);
void run(const Launch& launch, const Blend& op);
void run(const Launch& launch, const MeasureScale& op);
void run(const Launch& launch, const BlockCast& op);
void run(const Launch& launch, const UpdateScales& op);
void run(const Launch& launch, const Activate& op);
void run(const Launch& launch, const ActivateGrad& op);
void run(const Launch& launch, const AddNorm& op);
void run(const Launch& launch, const AddNormGrad& op);
void run(const Launch& launch, const Rotate& op);
void run(const Launch& launch, const RotateCast& op);
void run(const Launch& launch, const NormRotate& op);
void run(const Launch& launch, const NormRotateGrad& op);
void run(const Launch& launch, const RelativeBias& op);
void run(const Launch& launch, const RelativeBiasGrad& op);
void run(const Launch& launch, const Embed& op);
void run(const Launch& launch, const EmbedGrad& op);
void run(const Launch& launch, const CrossEntropy& op);
void run(const Launch& launch, const NumberRows& op);
void run(const Launch& launch, const PlaceIds& op);
void run(const Launch& launch, const ZeroOtherRows& op);
void run(const Launch& launch, const MergeLosses& op);
void run(const Launch& launch, const Tanh& op);
void run(const Launch& launch, const TanhGrad& op);
void run(const Launch& launch, const MeanRows& op);
void run(const Launch& launch, const MeanRowsGrad& op);
void run(const Launch& launch, const WeighPairs& op);
void run(const Launch& launch, const SumSquares& op);
void run(const Launch& launch, const FinishStep& op);
void run(const Launch& launch, const AdamW& op);
void run(const Launch& launch, const MuonMomentum& op);
void run(const Launch& launch, const NormalizeStack& op);
void run(const Launch& launch, const MuonDescent& op);
void run(const Launch& launch, const Recast& op);
void run(const Launch& launch, const ChangeMeta& op);
void run(const Launch& launch, const Transpose& op);
void run(const Launch& launch, const Pack& op);
void run(const Launch& launch, const AddPackets& op);

// The rest of the op, given each row's softmax denominator in `count` parts: [count, rows] of (largest, sum).
void finish_cross_entropy(const Launch& launch, const CrossEntropy& op, const float2* partial_sums,
                          int count);

// The op, with its result in the forms of `out` instead. rotate.x itself may be left as it was.
void run_and_cast(const Launch& launch, const NormRotateGrad& op, const CastOut& out);

// Of any shape, without the tensor cores. It writes all of a symmetric result.
void run_plain_gemms(const Launch& launch, const StackedGemm& op);

// Turns whole products into the op's results: it adds the diagonal, and mirrors a symmetric one's lower half.
void finish_stacked_gemms(const Launch& launch, const StackedGemm& op);

// On the tensor cores of any card, for what attention_without_cudnn gives it. It draws FactoredDraws.
void run_portable_attention(const Launch& launch, const Attention& op);
void run_portable_attention(const Launch& launch, const AttentionGrad& op);

// Attention of any type, width and mask, without the tensor cores: for what cuDNN does not take.
void run_plain_attention(const Launch& launch, const Attention& op);
void run_plain_attention(const Launch& launch, const AttentionGrad& op);

// Adds each diagonal of [H * Q, K] to its entry of `dbias`, FP32 [H, Q + K - 1].
void add_diagonals(const Launch& launch, const Tensor& dscores, const Tensor& dbias);

// What cuDNN reads besides the op's own tensors. Each output may be null.
struct CudnnExtras {
  int64_t* seed_and_offset = nullptr;  // [2]
  int32_t* query_lengths = nullptr;    // [B], all Q
  int32_t* key_lengths = nullptr;      // [B], all K
  Tensor bias;                         // [H * Q, K]: the op's, for every score
  Tensor mask_bias;                    // [B * Q, K]: 0, or a large negative number where a key is hidden
};
void prepare_cudnn_extras(const Launch& launch, const AttentionInputs& in, const CudnnExtras& extras);
// Clears the rows [B * Q, any] of queries whose keys are all hidden by `mask_bias`.
void clear_blind_queries(const Launch& launch, const AttentionInputs& in, const Tensor& stats,
                         const Tensor& out);

// out[r] = row, for every r.
void repeat_row(const Launch& launch, const Tensor& row, const Tensor& out);

}  // namespace quaver::cuda
