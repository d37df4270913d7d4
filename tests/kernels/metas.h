#pragma once

#include "tests/kernels/op_case.h"

namespace quaver::test {

inline MetaFields meta_of(OpCase& t, float scale = 1, float amax = 0) {
  const auto field = [&](float value) { return t.floats(DType::f32, 1, 1, {value}); };
  return {field(scale), field(1 / scale), field(amax)};
}

}  // namespace quaver::test
