#include "fp8/row_share.h"

#include <fmt/format.h>

namespace quaver {

Tensor RowShare::rows_of_sum(Device& device, const Tensor& term) const {
  if (peers_ == nullptr) return term;
  Tensor room = term;
  if (padded() != all_) {
    room = device.allocate(term.dtype, padded(), term.cols);
    const Cast copy{term, {.wide = room.row_range(0, all_)}};
    device.note_slow_path({copy.label(), "padded_rows",
                           fmt::format("a pass has {} tokens, which parallel.tensor does not divide", all_)});
    device.run(copy);
    device.run(Zero{room.row_range(all_, padded() - all_)});
  }
  peers_->scatter_sum(room);
  return run_in(room);
}

Tensor RowShare::rows_of_gradient(Device& device, const Tensor& gradient) const {
  if (peers_ == nullptr) return gradient;
  return start() < all_ ? run_in(gradient) : device.zeros(gradient.dtype, 1, gradient.cols);
}

Tensor RowShare::gather(Device& device, const Tensor& own) const {
  if (peers_ == nullptr) return own;
  const Tensor room = device.allocate(own.dtype, padded(), own.cols);
  device.run(Cast{own, {.wide = run_in(room)}});
  peers_->gather(room);
  return room.row_range(0, all_);
}

}  // namespace quaver
