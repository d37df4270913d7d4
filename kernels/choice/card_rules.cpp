#include <algorithm>

#include "core/error.h"
#include "kernels/choice/choice.h"

namespace quaver {
namespace {

int64_t check_rules(const Gemm& op, const Target& target) {
  if (is_fp8(op.a.data.dtype) && !target.card.has_fp8()) throw Error("{}: the card has no FP8", op.label());
  if (op.a.layout != ScaleLayout::tensor && !target.card.has_block_scales())
    throw Error("{}: the card has no block scales", op.label());
  return 0;
}

// A transposition apart reads the form by rows, which goes to scratch if nobody else wants it.
int64_t check_norm(const Tensor& x, const CastOut& out, const Card& card) {
  const NormTiling tiling = tile_norm(x.cols, out, card, true);
  if (tiling.shared_bytes + NormTiling::kStaticBytes > card.shared_bytes())
    throw Error("a norm of width {} needs more shared memory than the card has", x.cols);
  return tiling.transposes_apart && !out.rows ? x.size() : 0;
}
int64_t check_rules(const AddNorm& op, const Target& target) {
  return check_norm(op.branch ? op.branch : op.stream, op.y, target.card);
}
int64_t check_rules(const AddNormGrad& op, const Target& target) {
  return check_norm(op.sum, op.dbranch, target.card);
}

// The choice cannot go by these tensors, since only one of the passes has them.
template <typename Pass>
int64_t check_results(const Pass& op, std::initializer_list<Tensor> results, const Target& target) {
  if (std::ranges::all_of(results, is_packed)) return 0;
  const Kernel kernel = choose(op, target).kernel;
  if (target.card.sm90() ? kernel == Kernel::portable_attention : kernel != Kernel::plain_attention)
    throw Error("{}: the results must be aligned as the inputs are", op.label());
  return 0;
}
int64_t check_rules(const Attention& op, const Target& target) {
  return check_results(op, {op.out.wide}, target);
}
int64_t check_rules(const AttentionGrad& op, const Target& target) {
  return check_results(op, {op.out, op.dout, op.dq, op.dk, op.dv}, target);
}
int64_t check_rules(const AttentionGradCast& op, const Target& target) {
  return check_rules(op.grad, target);
}

}  // namespace

int64_t check_on_card(const Op& op, const Target& target) {
  return std::visit(
      [&](const auto& concrete) -> int64_t {
        if constexpr (requires { check_rules(concrete, target); }) {
          return check_rules(concrete, target);
        } else if constexpr (requires { check_rules(concrete.gemm, target); }) {
          return check_rules(concrete.gemm, target);
        } else {
          return 0;
        }
      },
      op);
}

}  // namespace quaver
