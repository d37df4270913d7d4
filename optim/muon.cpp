#include "optim/muon.h"

#include <algorithm>
#include <map>
#include <utility>

#include "core/error.h"
#include "optim/muon_matrix.h"

namespace quaver {
namespace {

// The stack of the momenta's next directions, each of norm 1.
Tensor next_directions(Device& device, std::span<const MuonMatrix> pieces, const MuonSettings& settings,
                       const Tensor& step_state) {
  const Tensor squares = device.allocate(DType::f32, 1, std::ssize(pieces));
  const Tensor directions = move_momenta(device, pieces, settings, step_state, squares);
  if (const Peers* peers = pieces.front().parameter().placement.split.peers()) peers->sum(squares);
  return normalize_directions(device, directions, squares);
}

void update_stack(Device& device, std::span<const MuonMatrix> pieces, const MuonSettings& settings,
                  const Tensor& step_state) {
  const Tensor directions = orthogonalize(device, next_directions(device, pieces, settings, step_state),
                                          pieces.front().iteration(std::ssize(pieces)));
  descend(device, pieces, directions, settings, step_state);
}

}  // namespace

void MuonRule::allocate(Device& device, std::span<Trained> parameters) {
  for (Trained& trained : parameters) {
    const Parameter& parameter = *trained.parameter;
    if (parameter.scaled && parameter.placement.cut)
      throw Error("{}: Muon cannot take a gradient that has travelled in FP8", parameter.name);
    const DType dtype = settings_.narrow_momentum && parameter.scaled ? DType::bf16 : DType::f32;
    trained.state = {{"momentum", device.zeros(dtype, parameter.master.rows, parameter.master.cols)}};
  }
}

void MuonRule::apply(Device& device, std::span<const Trained> parameters, const Tensor& step_state) const {
  std::map<decltype(MuonMatrix{}.kind()), std::vector<MuonMatrix>> kinds;
  std::vector<MuonMatrix> sharded;
  for (const Trained& trained : parameters) {
    for (const Part& part : trained.parameter->parts) {
      const MuonMatrix piece{&trained, &part};
      (trained.parameter->placement.sharded_master ? sharded : kinds[piece.kind()]).push_back(piece);
    }
  }
  update_shards(device, std::move(sharded), settings_, step_state);
  for (const auto& [kind, pieces] : kinds) {
    const int64_t count = std::ssize(pieces);
    const int64_t most = std::max<int64_t>(settings_.most_stacked / pieces.front().stacked_elements(), 1);
    const int64_t even = ceil_div(count, ceil_div(count, most));
    for (int64_t first = 0; first < count; first += even)
      update_stack(device, std::span(pieces).subspan(first, std::min(even, count - first)), settings_,
                   step_state);
  }
  for (const Trained& trained : parameters) {
    const Parameter& parameter = *trained.parameter;
    if (!has_forms_by_part(parameter)) device.run(Cast{parameter.master, parameter.compute.target()});
  }
}

}  // namespace quaver
