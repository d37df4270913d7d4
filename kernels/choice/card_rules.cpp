#include "core/error.h"
#include "kernels/choice/choice.h"

namespace quaver {
namespace {

void check_product(const Gemm& op, const Card& card) {
  if (is_fp8(op.a.data.dtype) && !card.has_fp8()) throw Error("{}: the card has no FP8", op.label());
  if (op.a.layout != ScaleLayout::tensor && !card.has_block_scales())
    throw Error("{}: the card has no block scales", op.label());
}

}  // namespace

void check_on_card(const Op& op, const Target& target) {
  std::visit(
      [&]<typename Concrete>(const Concrete& concrete) {
        if constexpr (std::is_same_v<Concrete, Gemm>) {
          check_product(concrete, target.card);
        } else if constexpr (requires { check_product(concrete.gemm, target.card); }) {
          check_product(concrete.gemm, target.card);
        }
      },
      op);
}

}  // namespace quaver
