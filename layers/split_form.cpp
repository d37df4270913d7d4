#include "layers/split_form.h"

#include "core/error.h"

namespace quaver {

Tensor SplitForm::forward(const Step& step, const LinearGemms& gemms, Operand& x, const Tensor& bias) const {
  if (bias && split_.along(Axis::inputs)) throw Error("each piece of a sum would add the whole bias");
  Tensor y = piece_->forward(step, gemms, x, bias);
  if (split_.along(Axis::inputs)) split_.peers()->sum(y);
  return y;
}

Tensor SplitForm::backward(const Step& step, const LinearGemms& gemms, Operand dy, Operand x,
                           const InputGradTarget& dx) const {
  Tensor term = piece_->backward(step, gemms, std::move(dy), std::move(x), dx);
  if (!dx.add) complete(term);
  return term;
}

void SplitForm::complete(const Tensor& sum) const {
  if (split_.along(Axis::outputs)) split_.peers()->sum(sum);
}

std::string_view SplitForm::obstacle(GemmRole role) const {
  const bool summed = split_.along(role == kFprop ? Axis::inputs : Axis::outputs);
  return summed ? "parallel.tensor sums the product first" : piece_->obstacle(role);
}

}  // namespace quaver
