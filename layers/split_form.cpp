#include "layers/split_form.h"

#include "core/error.h"

namespace quaver {

Tensor SplitForm::forward(const Step& step, const LinearGemms& gemms, Operand& x, const Tensor& bias) const {
  if (bias && split_.along(Axis::inputs)) throw Error("each piece of a sum would add the whole bias");
  const Tensor y = piece_->forward(step, gemms, x, bias);
  return split_.along(Axis::inputs) ? step.stream.share.rows_of_sum(step.device, y) : y;
}

Tensor SplitForm::backward(const Step& step, const LinearGemms& gemms, Operand dy, Operand x,
                           const InputGradTarget& dx) const {
  const Tensor term = piece_->backward(step, gemms, std::move(dy), std::move(x), dx);
  return split_.along(Axis::outputs) && !dx.into ? step.stream.share.rows_of_sum(step.device, term) : term;
}

std::string_view SplitForm::obstacle(GemmRole role) const {
  const bool summed = split_.along(role == kFprop ? Axis::inputs : Axis::outputs);
  return summed ? "parallel.tensor sums the product first" : piece_->obstacle(role);
}

}  // namespace quaver
