#pragma once

#include "kernels/cuda/attention/tiled_attention.cuh"
#include "kernels/ops/attention.h"

namespace quaver::cuda::tiled {

// A forward pass is an AttentionGrad with no dout.
inline Args args_of(const AttentionGrad& op, const Span* query_spans, const Span* key_spans,
                    float* expected) {
  const AttentionInputs& in = op.in;
  const auto rows = [](const Tensor& x) { return Rows{x.as<uint16_t>(), x.stride}; };
  const DropoutMask mask = in.dropout.mask();
  return {.q = rows(in.q),
          .k = rows(in.k),
          .v = rows(in.v),
          .out = rows(op.out),
          .dout = rows(op.dout),
          .dq = rows(op.dq),
          .dk = rows(op.dk),
          .dv = rows(op.dv),
          .stats = op.stats.as<float>(),
          .expected = expected,
          .query_spans = query_spans,
          .key_spans = key_spans,
          .heads = static_cast<int>(in.heads),
          .group = static_cast<int>(in.heads / in.kv_heads()),
          .queries = static_cast<int>(in.queries()),
          .keys = static_cast<int>(in.keys()),
          .longest = static_cast<int>(in.longest()),
          .width = static_cast<int>(in.head_dim()),
          .scale = in.scale,
          .drop_limit = FactoredDraws::limit(mask),
          .survivor_scale = mask.survivor_scale};
}

// Calls `body.operator()<kWidth>()` with the narrowest kernel's width that holds a head.
template <typename Body>
void with_width(int width, Body body) {
  if (width <= 64) return body.template operator()<64>();
  if (width <= 128) return body.template operator()<128>();
  body.template operator()<256>();
}

}  // namespace quaver::cuda::tiled
