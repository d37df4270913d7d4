#pragma once

#include "layers/linear.h"

namespace quaver {

class Norm;

// What a block hands on: closing_norm(stream + dropout(branch + bias)), with none of that done yet.
// The next norm reads these tensors anyway, so it does it all in one pass.
struct Residual {
  Tensor stream;
  Tensor branch;
  const Linear* source = nullptr;  // what made the branch, without adding its bias
  Dropout dropout;
  const Norm* closing_norm = nullptr;  // a post-norm layer's last norm; it replaces the next one

  int64_t tokens() const { return branch ? branch.rows : stream.rows; }
};

struct ResidualGrad {
  Tensor stream;
  // All rows, in the forms that the source wants. If there is no source, wide and with the stream's rows.
  Operand branch;
};

struct NormSpec {
  std::string name;
  int64_t width = 0;
  NormKind kind = NormKind::none;
  float eps = 1e-5F;
  bool bias = false;
  bool offset = false;            // see LayerSpec::norm_offset
  bool partial_gradient = false;  // see ParameterSpec
  float output_dropout = 0;
  float output_scale = 1;
};

// For a norm on the stream. One that is not `present` only settles.
NormSpec norm_spec(const std::string& name, const LayerSpec& layer, bool present = true);

Parameter& declare_norm_weight(Builder& builder, const NormSpec& spec);

// Settles a Residual and normalises it. With NormKind::none it only settles.
class Norm {
 public:
  struct Saved {
    const Norm* norm = nullptr;  // the one that ran
    Tensor sum;
    Tensor stats;
    bool had_branch = false;
    const Linear* source = nullptr;
    Dropout branch_dropout;
    bool residual_is_y = false;
  };

  Norm(Builder& builder, const NormSpec& spec);

  // Writes `y`. If `residual_is_y`, the residual goes on from y's wide form, and else from saved.sum.
  void forward(const Step& step, const Residual& in, bool residual_is_y, const CastOut& y,
               Saved& saved) const;
  // Writes the same `y` again.
  static void repeat(const Step& step, const CastOut& y, const Saved& saved);
  // `dresidual` may be absent.
  static ResidualGrad backward(const Step& step, const Tensor& dy, const Tensor& dresidual,
                               const Saved& saved);

 private:
  NormSettings settings(const Step& step, const Saved& saved) const;

  NormSpec spec_;
  Parameter* gamma_ = nullptr;
  Parameter* beta_ = nullptr;
  DropoutSite output_dropout_;
};

}  // namespace quaver
