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

// Every activation is z * gate(z).
template <Activation kKind, bool kApproximate>
__device__ Activated activate(float z) {
  if constexpr (kKind == Activation::relu) {
    return {z > 0 ? z : z * 0, z > 0 ? 1.0F : 0.0F};  // the product keeps a NaN
  } else if constexpr (kKind == Activation::gelu_erf && !kApproximate) {
    const float gate = 0.5F + 0.5F * erff(z * 0.70710678F);
    return {z * gate, gate + z * 0.39894228F * expf(-0.5F * z * z)};
  } else {
    // The gate is (1 + tanh(u)) / 2 for an odd polynomial u(z), whose derivative is du.
    const float square = z * z;
    float u = 0.5F * z;
    float du = 0.5F;
    if constexpr (kKind == Activation::gelu_tanh) {
      u = z * (0.79788456F + 0.035677408F * square);
      du = 0.79788456F + 0.10703222F * square;
    } else if constexpr (kKind == Activation::gelu_erf) {
      // A fit of atanh(erf(z / sqrt 2)); the gate is within 1e-4 of the true one.
      const float bounded = fminf(square, 36.0F);
      u = z * (0.79750788F + bounded * (0.037005646F - 0.00035151679F * bounded));
      du = 0.79750788F + bounded * (0.11101694F - 0.0017575839F * bounded);
    }
    const float gate = 0.5F + 0.5F * hyperbolic_tangent<kApproximate>(u);
    const float value = z * gate;
    return {value, gate + (value - value * gate) * (2 * du)};
  }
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
