#include "kernels/choice/choice.h"

namespace quaver {

Choice choose_any(const Op& op, const Target& target) {
  return std::visit(
      [&](const auto& concrete) {
        if constexpr (requires { choose(concrete, target); }) {
          return choose(concrete, target);
        } else {
          return Choice{};
        }
      },
      op);
}

}  // namespace quaver
