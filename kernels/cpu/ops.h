#pragma once

#include "kernels/ops/op.h"

namespace quaver::cpu {

void run(const Zero& op);
void run(const Initialize& op);
void run(const Cast& op);
void run(const Blend& op);
void run(const MeasureScale& op);
void run(const BlockCast& op);
void run(const UpdateScales& op);
void run(const Gemm& op);
void run(const Activate& op);
void run(const ActivateGrad& op);
void run(const GemmActivate& op);
void run(const GemmActivateGrad& op);
void run(const GemmRotate& op);
void run(const AddNorm& op);
void run(const AddNormGrad& op);
void run(const Rotate& op);
void run(const RotateCast& op);
void run(const NormRotate& op);
void run(const NormRotateGrad& op);
void run(const Attention& op);
void run(const AttentionGrad& op);
void run(const AttentionGradCast& op);
void run(const RelativeBias& op);
void run(const RelativeBiasGrad& op);
void run(const Embed& op);
void run(const EmbedGrad& op);
void run(const CrossEntropy& op);
void run(const GemmCrossEntropy& op);
void run(const NumberRows& op);
void run(const PlaceIds& op);
void run(const ZeroOtherRows& op);
void run(const MergeLosses& op);
void run(const Tanh& op);
void run(const TanhGrad& op);
void run(const MeanRows& op);
void run(const MeanRowsGrad& op);
void run(const WeighPairs& op);
void run(const SumSquares& op);
void run(const FinishStep& op);
void run(const AdamW& op);
void run(const MuonMomentum& op);
void run(const NormalizeStack& op);
void run(const StackedGemm& op);
void run(const MuonDescent& op);
void run(const Recast& op);
void run(const ChangeMeta& op);
void run(const Transpose& op);
void run(const Pack& op);
void run(const AddPackets& op);
inline void run(const Collectives& op) { op.link->carry(op); }
// Each op has run before the next is queued, on either queue.
inline void run(const Fork& /*op*/) {}
inline void run(const Join& /*op*/) {}

}  // namespace quaver::cpu
