#include "core/convert.h"

#include <cstddef>
#include <cstring>

#include "core/codec.h"
#include "core/error.h"

namespace quaver {
namespace {

// Calls `visit(codec, code)` with the codec of a narrow type and a zero of the integer that stores it.
template <typename Visit>
void with_codec(DType dtype, Visit visit) {
  switch (dtype) {
    case DType::bf16: return visit(BFloat16{}, uint16_t{});
    case DType::f16: return visit(Half{}, uint16_t{});
    case DType::e4m3: return visit(E4M3{}, uint8_t{});
    case DType::e5m2: return visit(E5M2{}, uint8_t{});
    default: throw Error("{} is not a floating-point type", name_of(dtype));
  }
}

}  // namespace

void decode(const void* source, DType dtype, std::span<float> values) {
  if (values.empty()) return;
  if (dtype == DType::f32) {
    std::memcpy(values.data(), source, values.size_bytes());
    return;
  }
  with_codec(dtype, [source, values](auto codec, auto code) {
    const auto* bytes = static_cast<const std::byte*>(source);
    float* const out = values.data();
    for (std::size_t i = 0, count = values.size(); i < count; ++i) {
      std::memcpy(&code, bytes + i * sizeof code, sizeof code);
      out[i] = codec.decode(code);
    }
  });
}

void encode(std::span<const float> values, DType dtype, void* destination) {
  if (values.empty()) return;
  if (dtype == DType::f32) {
    std::memcpy(destination, values.data(), values.size_bytes());
    return;
  }
  with_codec(dtype, [destination, values](auto codec, auto code) {
    auto* bytes = static_cast<std::byte*>(destination);
    const float* const in = values.data();
    for (std::size_t i = 0, count = values.size(); i < count; ++i) {
      code = static_cast<decltype(code)>(codec.encode(in[i]));
      std::memcpy(bytes + i * sizeof code, &code, sizeof code);
    }
  });
}

void round_to(DType dtype, std::span<float> values) {
  if (dtype == DType::f32) return;
  with_codec(dtype, [values](auto codec, auto /*code*/) {
    for (float& value : values) value = codec.decode(codec.encode(value));
  });
}

}  // namespace quaver
