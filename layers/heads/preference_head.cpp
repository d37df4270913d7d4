#include "layers/heads/preference_head.h"

#include <utility>

#include "layers/heads/picked_rows.h"

namespace quaver {

Tensor PreferenceHead::loss(const Step& step, Tensor hidden, const HeadInputs& inputs) const {
  const int64_t tokens = hidden.rows;
  const Tensor& rows = inputs.predicted_rows;
  if (rows) hidden = pick_rows(step, hidden, rows);
  const Tensor weights = step.device.allocate(DType::f32, hidden.rows, 1);
  step.run(WeighPairs{tokens_.losses(step, hidden, inputs.targets), inputs.sides, inputs.references, beta_,
                      weights, step.state});
  if (!step.training()) return {};
  const Tensor grad =
      tokens_.loss(step, std::exchange(hidden, {}), {.targets = inputs.targets, .weights = weights});
  return rows ? pick_rows_grad(step, grad, rows, tokens) : grad;
}

Tensor PreferenceHead::logits(const Step& step, Tensor hidden, const HeadInputs& inputs, int64_t first,
                              int64_t count) const {
  if (inputs.predicted_rows) hidden = pick_rows(step, hidden, inputs.predicted_rows);
  return tokens_.losses(step, hidden.row_range(first, count), inputs.targets.row_range(first, count));
}

}  // namespace quaver
