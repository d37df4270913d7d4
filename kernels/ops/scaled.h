#pragma once

#include <utility>

#include "kernels/math/scaled.h"
#include "kernels/ops/common.h"

// Ops on scaled tensors. fp8/scaling_tensor.h is their owner's side.
namespace quaver {

class Checker;

// Each is FP32 [1, 1]. An absent scale or inverse is 1.
struct MetaFields {
  Tensor scale;
  Tensor scale_inv;
  Tensor amax;

  MetaPointers pointers() const { return {scale.as<float>(), scale_inv.as<float>(), amax.as<float>()}; }
  void check(Checker& check) const;
};

// A matrix whose value is payload * scale_inv. A plain tensor is one of scale 1.
struct Scaled {
  Tensor payload;
  MetaFields meta;

  Scaled(Tensor values = {}, MetaFields fields = {}) : payload(std::move(values)), meta(std::move(fields)) {}
  Elements elements() const { return {payload.data, payload.stride, payload.dtype, meta.pointers()}; }
};

// y from x, element by element and between any floating-point types. It changes no scale.
struct Recast {
  Scaled x;     // [N, D]
  Scaled y;     // [N, D], optional
  Tensor amax;  // FP32 [1, 1], optional: raised by x's values
  Recasting kind = Recasting::convert;

  Cost check() const;
  std::string label() const;
};

// Works on a meta alone; see change_meta.
struct ChangeMeta {
  MetaChange change = MetaChange::rescale;
  MetaFields meta;
  Tensor window;  // FP32 [1, L], optional: the last amaxes, the newest first
  float number = 0;
  Tensor device_number;  // FP32 [1, 1], optional: takes the place of `number`
  Tensor found_inf;      // FP32 [1, 1], optional: set to 1 if scale_inv or the amax is then not finite

  Cost check() const;
  std::string label() const;
};

// The same FP8 codes, transposed.
struct Transpose {
  Tensor x;  // [N, D]
  Tensor y;  // [D, N rounded up to 16], with zeros in the padding

  Cost check() const;
  std::string label() const;
};

// Each row becomes a packet.
struct Pack {
  Tensor values;   // [N, D] FP32 or BF16
  Tensor packets;  // [N, packet_bytes(D)]

  Cost check() const;
  std::string label() const;
};

// Row n of the values gets the sum of rows n, N + n, 2 N + n, ... of the terms, in FP32 and in that order,
// and rounded once.
struct AddPackets {
  Tensor terms;   // [P N, packet_bytes(D)], or BF16 [P N, D]
  Tensor values;  // [N, D] FP32 or BF16
  bool accumulate = false;

  Cost check() const;
  std::string label() const;
};

}  // namespace quaver
