#pragma once

#include <string_view>

#include "core/portable.h"

namespace quaver {

enum class DType : uint8_t { f32, bf16, f16, e4m3, e5m2, i32, u8 };

QUAVER_SHARED constexpr bool is_fp8(DType dtype) { return dtype == DType::e4m3 || dtype == DType::e5m2; }
QUAVER_SHARED constexpr bool is_16_bit(DType dtype) { return dtype == DType::bf16 || dtype == DType::f16; }
// A type that activations can have.
QUAVER_SHARED constexpr bool is_wide(DType dtype) { return dtype == DType::f32 || is_16_bit(dtype); }

QUAVER_SHARED constexpr int64_t size_of(DType dtype) {
  if (dtype == DType::f32 || dtype == DType::i32) return 4;
  return is_16_bit(dtype) ? 2 : 1;
}

// The largest finite value of an FP8 type.
QUAVER_SHARED constexpr float fp8_max(DType dtype) { return dtype == DType::e4m3 ? 448.0F : 57344.0F; }

constexpr std::string_view name_of(DType dtype) {
  switch (dtype) {
    case DType::f32: return "fp32";
    case DType::bf16: return "bf16";
    case DType::f16: return "fp16";
    case DType::e4m3: return "e4m3";
    case DType::e5m2: return "e5m2";
    case DType::i32: return "int32";
    case DType::u8: return "uint8";
  }
  return "unknown";
}

}  // namespace quaver
