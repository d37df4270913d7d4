#pragma once

#include <array>
#include <optional>

#include "layers/norm.h"

namespace quaver {

// The RMS norms of queries and keys, with the rotation after them. `x` is always [N, Q | K], of one copy's
// heads.
class QueryKeyNorm {
 public:
  using Saved = std::array<Norm::Saved, 2>;

  QueryKeyNorm(Builder& builder, const std::string& name, const LayerSpec& spec, const OwnHeads& heads);

  // Writes rotate.x, which is not x.
  void forward(const Step& step, const Tensor& x, const Rotate& rotate, Saved& saved) const;
  // Turns back.x from the result's gradient into that of x.
  void backward(const Step& step, const Tensor& x, const Rotate& back, const Saved& saved) const;

  // Whether each head is normalised alone. Attention's backward pass can then take over `by_head`.
  bool is_by_head() const { return !whole_[0]; }
  HeadNorm by_head(const Tensor& x) const;

 private:
  // The columns of the queries (0) or the keys (1) in x.
  Tensor own_columns(const Tensor& x, int which) const;
  // Such columns among zeros for the other copies' heads, and the way back. With one copy they stay as they
  // are.
  Tensor widened(const Step& step, const Tensor& own) const;
  Tensor own_share(const Tensor& all) const;

  OwnHeads heads_;
  int64_t head_dim_;
  NormSpec spec_;
  std::array<Parameter*, 2> weights_{};
  std::array<std::optional<Norm>, 2> whole_;
};

}  // namespace quaver
