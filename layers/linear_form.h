#pragma once

#include <string_view>

#include "layers/linear_gemms.h"

namespace quaver {

// What a linear layer does around its GEMMs. This is the plain form, which does nothing more. The others are
// SplitForm and the two kinds of Adapter.
class LinearForm {
 public:
  virtual ~LinearForm() = default;

  // Returns y. `bias` may be absent.
  virtual Tensor forward(const Step& step, const LinearGemms& gemms, Operand& x, const Tensor& bias) const;
  // Adds to the gradients, and returns dx.
  virtual Tensor backward(const Step& step, const LinearGemms& gemms, Operand dy, Operand x,
                          const InputGradTarget& dx) const;
  // The steps of those two that come before the GEMM which the next op may join.
  virtual Gemm fprop(const Step& step, const LinearGemms& gemms, Operand& x, const Tensor& bias) const {
    return gemms.fprop(step, x, bias);
  }
  virtual void wgrad(const Step& step, const LinearGemms& gemms, Operand& dy, Operand& x) const {
    gemms.wgrad(step, dy, x);
  }

  // Why the result of fprop or dgrad is not yet y or dx, so that the next op cannot join that GEMM. Empty if
  // it is.
  virtual std::string_view obstacle(GemmRole /*role*/) const { return {}; }
  // What it reads of x and dy itself. Evaluation gives it only the wide form.
  virtual Forms extra_forms() const { return {}; }
};

}  // namespace quaver
