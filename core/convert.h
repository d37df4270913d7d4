#pragma once

#include <span>

#include "core/dtype.h"

// Bulk conversions in host memory between FP32 and any floating-point type. Neither side need be aligned.
namespace quaver {

void decode(const void* source, DType dtype, std::span<float> values);
void encode(std::span<const float> values, DType dtype, void* destination);

// Replaces each value by the nearest that `dtype` can hold.
void round_to(DType dtype, std::span<float> values);

}  // namespace quaver
