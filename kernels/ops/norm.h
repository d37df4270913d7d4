#pragma once

#include "kernels/kinds.h"
#include "kernels/ops/common.h"

namespace quaver {

constexpr int64_t kWidestNorm = 8192;
constexpr int64_t kWidestRoomyNorm = 4096;  // for which a GPU's thread has all the registers that it wants
// The backward pass sums columns over at most this many groups of rows, then over the groups.
constexpr int64_t kMostNormGroups = 1056;

// What a norm's forward and backward passes share.
struct NormSettings {
  NormKind kind = NormKind::layer;
  float eps = 1e-5F;
  Tensor gamma;  // [1, D]; absent for NormKind::none
  Dropout branch_dropout;
  Dropout output_dropout;
  float output_scale = 1;
  float gamma_offset = 0;  // added to gamma, in FP32
};

// Folds a pending branch into the residual stream and normalises the result:
//   sum = stream + branch_dropout(branch + bias)
//   y = output_dropout(normalise(sum) * gamma + beta) * output_scale
// The statistics come from sum as stored, so a later call with stream = sum gives the same bits.
struct AddNorm {
  NormSettings norm;
  Tensor stream;  // [N, D]; it or the branch may be absent
  Tensor branch;  // [N, D]
  Tensor bias;    // [1, D], optional
  Tensor beta;    // [1, D], optional
  Tensor sum;     // [N, D], present exactly when there is a branch
  Tensor stats;   // [N, 2] FP32: the mean and 1 / deviation
  CastOut y;

  Cost check() const;
  std::string label() const;
};

struct AddNormGrad {
  NormSettings norm;
  Tensor dy;                   // [N, D]
  Tensor dresidual;            // [N, D], optional: the gradient of the residual that went on
  bool residual_is_y = false;  // that residual was y, not sum
  Tensor sum;
  Tensor stats;
  Tensor dsum;      // [N, D], optional
  CastOut dbranch;  // [N, D], optional; with no branch dropout, its wide form may be dsum itself
  Tensor dgamma;    // [1, D] FP32, optional; added to
  Tensor dbeta;

  Cost check() const;
  std::string label() const;
};

}  // namespace quaver
