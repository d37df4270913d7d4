#include "layers/linear_form.h"

namespace quaver {

Tensor LinearForm::forward(const Step& step, const LinearGemms& gemms, Operand& x, const Tensor& bias) const {
  const Gemm gemm = fprop(step, gemms, x, bias);
  step.run(gemm);
  return LinearGemms::unpadded(gemm, x);
}

Tensor LinearForm::backward(const Step& step, const LinearGemms& gemms, Operand dy, Operand x,
                            const InputGradTarget& dx) const {
  wgrad(step, gemms, dy, x);
  x = {};
  const Gemm gemm = gemms.dgrad(step, dy, dx);
  step.run(gemm);
  return LinearGemms::unpadded(gemm, dy);
}

}  // namespace quaver
