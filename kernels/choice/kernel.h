#pragma once

#include <string>
#include <string_view>

#include "core/portable.h"
#include "kernels/choice/card.h"

namespace quaver {

struct Target {
  Card card = kHopper;
  bool deterministic = false;
};

// The GPU's kernels, for the ops that have more than one.
enum class Kernel : uint8_t {
  only,  // the op has no other
  sm90_attention,
  sm90_bounded_attention,  // with a range of keys for each query, and dropout
  cudnn_attention,
  portable_attention,  // our own, with the tensor cores' instructions that every card has
  plain_attention,     // without the tensor cores
  sm90_fused_gemm,
  gemm_then_rest,  // cuBLASLt, and then a pass of its own for what follows
  sm90_stacked_gemm,
  cublas_stacked_gemm,
  plain_stacked_gemm,
  packed_norm,
  loose_norm,
};
std::string_view name_of(Kernel kernel);

struct Choice {
  Kernel kernel = Kernel::only;
  std::string because;  // the setting or shape that rules out the op's fastest kernel; empty if none does
};

// An op that misses its fastest kernel.
struct SlowPath {
  std::string op;
  std::string kernel;
  std::string because;

  bool operator==(const SlowPath&) const = default;
};

}  // namespace quaver
