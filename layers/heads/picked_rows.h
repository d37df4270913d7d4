#pragma once

#include "layers/step.h"

// For heads that read only some of the hidden rows.
namespace quaver {

inline Tensor pick_rows(const Step& step, const Tensor& hidden, const Tensor& rows) {
  Tensor picked = step.new_tensor(rows.rows, hidden.cols);
  step.run(Embed{{Lookup{hidden, rows}}, picked});
  return picked;
}

// The gradient of all `tokens` rows of hidden. A row may have been picked several times.
inline Tensor pick_rows_grad(const Step& step, const Tensor& dpicked, const Tensor& rows, int64_t tokens) {
  const Tensor scattered = step.device.zeros(DType::f32, tokens, dpicked.cols);
  step.run(EmbedGrad{dpicked, {scattered, rows}});
  Tensor dhidden = step.new_tensor(tokens, dpicked.cols);
  step.run(Cast{scattered, {.wide = dhidden}});
  return dhidden;
}

}  // namespace quaver
