#pragma once

#include <array>
#include <string_view>
#include <utility>

#include "kernels/kinds.h"

namespace quaver {

// What `transformers` calls each activation. The first name of each is the one that is written.
constexpr auto kHubActivations = std::to_array<std::pair<std::string_view, Activation>>({
    {"gelu_new", Activation::gelu_tanh},
    {"gelu_pytorch_tanh", Activation::gelu_tanh},
    {"gelu_fast", Activation::gelu_tanh},
    {"gelu", Activation::gelu_erf},
    {"gelu_python", Activation::gelu_erf},
    {"relu", Activation::relu},
    {"silu", Activation::silu},
    {"swish", Activation::silu},
});

}  // namespace quaver
