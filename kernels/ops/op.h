#pragma once

#include <variant>

#include "kernels/ops/attention.h"
#include "kernels/ops/casts.h"
#include "kernels/ops/collectives.h"
#include "kernels/ops/gemm.h"
#include "kernels/ops/heads.h"
#include "kernels/ops/muon.h"
#include "kernels/ops/norm.h"
#include "kernels/ops/optimizer.h"
#include "kernels/ops/pieces.h"
#include "kernels/ops/scaled.h"
#include "kernels/ops/tokens.h"

namespace quaver {

// Every op. Each backend has one `run` overload for each.
using Op =
    std::variant<Zero, Initialize, Cast, Blend, MeasureScale, BlockCast, UpdateScales, Gemm, Activate,
                 ActivateGrad, GemmActivate, GemmActivateGrad, AddNorm, AddNormGrad, Rotate, GemmRotate,
                 RotateCast, NormRotate, NormRotateGrad, Attention, AttentionGrad, AttentionGradCast,
                 RelativeBias, RelativeBiasGrad, Embed, EmbedGrad, CrossEntropy, GemmCrossEntropy, NumberRows,
                 PlaceIds, ZeroOtherRows, MergeLosses, Tanh, TanhGrad, MeanRows, MeanRowsGrad, WeighPairs,
                 SumSquares, FinishStep, AdamW, MuonMomentum, NormalizeStack, StackedGemm, MuonDescent,
                 Recast, ChangeMeta, Transpose, Pack, AddPackets, Collectives, Fork, Join>;

}  // namespace quaver
