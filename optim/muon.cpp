#include "optim/muon.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include "core/error.h"
#include "optim/newton_schulz.h"

namespace quaver {
namespace {

// This rank's piece of one part of a parameter.
struct MatrixPiece {
  const Trained* trained;
  const Part* part;

  const Parameter& parameter() const { return *trained->parameter; }
  Tensor of(const Tensor& buffer) const { return parameter().slice(buffer, *part); }
  Tensor weight() const { return of(parameter().master); }

  // Pieces that agree in this can be stacked.
  auto kind() const {
    return std::tuple(part->size, parameter().cols, weight().rows, weight().cols, parameter().scaled);
  }
  Iteration iteration(int64_t count) const {
    const Split& split = parameter().placement.split;
    const int64_t rows = part->size;
    const int64_t cols = parameter().cols;
    const bool reduces_rows = split ? split.along(Axis::outputs) : rows > cols;
    return {count, reduces_rows, reduces_rows ? rows > cols : cols > rows, split.peers()};
  }
  // Of the largest stack in the iteration.
  int64_t stacked_elements() const {
    const Tensor own = weight();
    const int64_t side = iteration(1).reduces_rows ? own.cols : own.rows;
    return std::max(own.size(), side * side);
  }
};

// A transposed FP8 form can be cut only into whole runs of 16 bytes.
bool has_forms_by_part(const Parameter& parameter) {
  return !parameter.compute.target().columns || std::ranges::all_of(parameter.parts, [&](const Part& part) {
    return parameter.own_part(part).size % kFp8Multiple == 0;
  });
}

CastOut forms_of(const MatrixPiece& piece) {
  if (!has_forms_by_part(piece.parameter())) return {};
  CastOut forms = piece.parameter().compute.target();
  const Part own = piece.parameter().own_part(*piece.part);
  forms.wide = piece.of(forms.wide);
  forms.rows = piece.of(forms.rows);
  forms.columns = forms.columns.col_range(own.first, own.size);
  return forms;
}

// The stack of the momenta's next directions, each of norm 1.
Tensor next_directions(Device& device, std::span<const MatrixPiece> pieces, const MuonSettings& settings,
                       const Tensor& step_state) {
  const Tensor shape = pieces.front().weight();
  const bool narrow = settings.narrow_iteration && shape.rows % 8 == 0 && shape.cols % 8 == 0;
  const int64_t count = std::ssize(pieces);
  // Until they are normalised they need BF16's range, and afterwards FP16's precision.
  MuonMomentum op{
      .directions = device.allocate(narrow ? DType::bf16 : DType::f32, count * shape.rows, shape.cols),
      .squares = device.allocate(DType::f32, 1, count),
      .rules = settings.momentum,
      .state = step_state};
  for (const MatrixPiece& piece : pieces) {
    op.matrices.push_back(
        {piece.of(piece.trained->gradient.payload()), piece.of(piece.trained->state[0].tensor.payload())});
  }
  device.run(op);
  if (const Peers* peers = pieces.front().parameter().placement.split.peers()) peers->sum(op.squares);
  Tensor normalized = op.directions;
  if (narrow) normalized.dtype = DType::f16;
  device.run(NormalizeStack{op.directions, normalized, op.squares});
  return normalized;
}

void update_stack(Device& device, std::span<const MatrixPiece> pieces, const MuonSettings& settings,
                  const Tensor& step_state) {
  const Tensor directions = orthogonalize(device, next_directions(device, pieces, settings, step_state),
                                          pieces.front().iteration(std::ssize(pieces)));
  MuonDescent op{.state = step_state};
  for (const MatrixPiece& piece : pieces) {
    const Tensor weight = piece.weight();
    const float tallness = static_cast<float>(piece.part->size) / static_cast<float>(piece.parameter().cols);
    op.matrices.push_back(
        {.weight = weight,
         .direction = directions.row_range(std::ssize(op.matrices) * weight.rows, weight.rows),
         .compute = forms_of(piece),
         .rules = {.rate = piece.trained->rate,
                   .scale = std::sqrt(std::max(tallness, 1.0F)),
                   .weight_decay = piece.trained->weight_decay},
         .rounding_key = key_for(settings.seed, "rounding " + piece.part->name)});
  }
  device.run(op);
}

}  // namespace

void MuonRule::allocate(Device& device, std::span<Trained> parameters) {
  for (Trained& trained : parameters) {
    const Parameter& parameter = *trained.parameter;
    if (!is_wide(trained.gradient.payload().dtype))
      throw Error("{}: Muon cannot take a gradient in FP8", parameter.name);
    const DType dtype = settings_.narrow_momentum && parameter.scaled ? DType::bf16 : DType::f32;
    trained.state = {{"momentum", device.zeros(dtype, parameter.master.rows, parameter.master.cols)}};
  }
}

void MuonRule::apply(Device& device, std::span<const Trained> parameters, const Tensor& step_state) const {
  std::map<decltype(MatrixPiece{}.kind()), std::vector<MatrixPiece>> kinds;
  for (const Trained& trained : parameters) {
    for (const Part& part : trained.parameter->parts) {
      const MatrixPiece piece{&trained, &part};
      kinds[piece.kind()].push_back(piece);
    }
  }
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
