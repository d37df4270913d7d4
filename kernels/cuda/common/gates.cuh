#pragma once

#include <type_traits>

#include "kernels/kinds.h"

// The activations, each as its value and its derivative. What a kernel does not use costs it nothing.
namespace quaver::cuda {

struct Activated {
  float value;
  float slope;
};

template <bool kApproximate>
__device__ float hyperbolic_tangent(float x) {
  if constexpr (!kApproximate) return tanhf(x);
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

// Every activation is z * (1 + t) / 2, for a t that rises from -1 to 1. These forms take the fewest
// operations.
struct TwiceActivated {
  float value;
  float slope_less_one;
};

template <Activation kKind, bool kApproximate>
__device__ TwiceActivated twice_activated(float z) {
  if constexpr (kKind == Activation::relu) {
    const float t = z > 0 ? 1 : -1;
    return {z * t + z, t};
  } else if constexpr (kKind == Activation::gelu_erf && !kApproximate) {
    const float t = erff(z * 0.70710678F);
    return {z * t + z, t + z * 0.79788456F * expf(-0.5F * z * z)};
  } else if constexpr (kKind == Activation::silu) {
    const float t = hyperbolic_tangent<kApproximate>(0.5F * z);
    const float value = z * t + z;
    return {value, t + 0.5F * (value - value * t)};
  } else {
    // t is tanh(u) for an odd polynomial u(z), whose derivative is du.
    const float square = z * z;
    float u = z * (0.79788456F + 0.035677408F * square);
    float du = 0.79788456F + 0.10703222F * square;
    if constexpr (kKind == Activation::gelu_erf) {
      // A fit of atanh(erf(z / sqrt 2)); t is within 2e-4 of the true one.
      const float bounded = fminf(square, 36.0F);
      u = z * (0.79750788F + bounded * (0.037005646F - 0.00035151679F * bounded));
      du = 0.79750788F + bounded * (0.11101694F - 0.0017575839F * bounded);
    }
    const float t = hyperbolic_tangent<kApproximate>(u);
    const float value = z * t + z;
    return {value, t + du * (value - value * t)};
  }
}

template <Activation kKind, bool kApproximate>
__device__ Activated activate(float z) {
  const TwiceActivated twice = twice_activated<kKind, kApproximate>(z);
  return {0.5F * twice.value, 0.5F * twice.slope_less_one + 0.5F};
}

// Calls `body` with the kind as a constant.
#pragma nv_exec_check_disable
template <typename Body>
__host__ __device__ void with_activation(Activation kind, Body body) {
  switch (kind) {
    case Activation::gelu_tanh: return body(std::integral_constant<Activation, Activation::gelu_tanh>{});
    case Activation::gelu_erf: return body(std::integral_constant<Activation, Activation::gelu_erf>{});
    case Activation::relu: return body(std::integral_constant<Activation, Activation::relu>{});
    case Activation::silu: return body(std::integral_constant<Activation, Activation::silu>{});
  }
}

}  // namespace quaver::cuda
