#pragma once

#include <memory>
#include <utility>

#include "layers/linear_form.h"

namespace quaver {

// Another form, on one piece of a weight. If that is split by outputs, y and dy are pieces, and dx is summed
// over the peers. If it is split by inputs, x and dx are pieces and y is summed, so its bias must be left to
// the next op. Of either sum it returns only this rank's rows of the stream.
class SplitForm final : public LinearForm {
 public:
  SplitForm(std::shared_ptr<const LinearForm> piece, const Split& split)
      : piece_(std::move(piece)), split_(split) {}

  Tensor forward(const Step& step, const LinearGemms& gemms, Operand& x, const Tensor& bias) const override;
  Tensor backward(const Step& step, const LinearGemms& gemms, Operand dy, Operand x,
                  const InputGradTarget& dx) const override;
  Gemm fprop(const Step& step, const LinearGemms& gemms, Operand& x, const Tensor& bias) const override {
    return piece_->fprop(step, gemms, x, bias);
  }
  void wgrad(const Step& step, const LinearGemms& gemms, Operand& dy, Operand& x) const override {
    piece_->wgrad(step, gemms, dy, x);
  }

  std::string_view obstacle(GemmRole role) const override;
  Forms extra_forms() const override { return piece_->extra_forms(); }

 private:
  std::shared_ptr<const LinearForm> piece_;
  Split split_;
};

}  // namespace quaver
