#pragma once

#include "params/store.h"

// The replacer: which parameters become scaled ones. It judges buffers and not names, so the parts of a fused
// matrix stay in one, and so do a table and the head that is tied to it.
namespace quaver {

// How a parameter's gradient is summed over ranks.
enum class Route : uint8_t {
  scaled,    // in one byte an element, by the ScaledReducer
  ordinary,  // in FP32
  frozen,    // it has none
};

struct Replacement {
  Route route;
  std::string_view reason;  // the kind of parameter, for people
};

std::string_view name_of(Route route);
Replacement replacement_of(const Parameter& parameter, const Precision& precision);
// Whether it is scaled at the levels that scale any.
bool is_scalable(const Parameter& parameter);

// Marks the scaled parameters, before any is allocated.
void replace_matrices(std::deque<Parameter>& parameters, const Precision& precision);

}  // namespace quaver
