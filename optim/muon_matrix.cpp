#include "optim/muon_matrix.h"

#include <algorithm>
#include <cmath>

namespace quaver {
namespace {

CastOut forms_of(const MuonMatrix& matrix) {
  if (!has_forms_by_part(matrix.parameter())) return {};
  CastOut forms = matrix.parameter().written().target();
  const Part own = matrix.parameter().own_part(*matrix.part);
  forms.wide = matrix.of(forms.wide);
  forms.rows = matrix.of(forms.rows);
  forms.columns = forms.columns.col_range(own.first, own.size);
  return forms;
}

}  // namespace

Iteration MuonMatrix::iteration(int64_t count) const {
  const Split& split = parameter().placement.split;
  const int64_t height = part->size;
  const int64_t width = parameter().cols;
  const bool reduces_rows = split ? split.along(Axis::outputs) : height > width;
  return {count, reduces_rows, reduces_rows ? height > width : width > height, split.peers()};
}

int64_t MuonMatrix::stacked_elements() const {
  const int64_t side = iteration(1).reduces_rows ? cols() : rows();
  return std::max(rows() * cols(), side * side);
}

DType MuonMatrix::iteration_type(const MuonSettings& settings) const {
  return settings.narrow_iteration && rows() % 8 == 0 && cols() % 8 == 0 ? DType::f16 : DType::f32;
}

Tensor move_momenta(Device& device, std::span<const MuonMatrix> matrices, const MuonSettings& settings,
                    const Tensor& step_state, const Tensor& squares) {
  const MuonMatrix& first = matrices.front();
  const Tensor shape = first.of(first.parameter().master);
  const int64_t count = std::ssize(matrices);
  // Until they are normalised they need BF16's range, and afterwards FP16's precision.
  const DType dtype = first.iteration_type(settings) == DType::f16 ? DType::bf16 : DType::f32;
  MuonMomentum op{.directions = device.allocate(dtype, count * shape.rows, shape.cols),
                  .squares = squares,
                  .rules = settings.momentum,
                  .state = step_state};
  for (const MuonMatrix& matrix : matrices) {
    op.matrices.push_back({matrix.of(matrix.trained->gradient.payload()),
                           matrix.of(matrix.trained->state[0].tensor.payload())});
  }
  device.run(op);
  return op.directions;
}

Tensor normalize_directions(Device& device, const Tensor& directions, const Tensor& squares) {
  Tensor normalized = directions;
  if (directions.dtype == DType::bf16) normalized.dtype = DType::f16;
  device.run(NormalizeStack{directions, normalized, squares});
  return normalized;
}

void descend(Device& device, std::span<const MuonMatrix> matrices, const Tensor& directions,
             const MuonSettings& settings, const Tensor& step_state) {
  MuonDescent op{.state = step_state};
  for (const MuonMatrix& matrix : matrices) {
    const Parameter& parameter = matrix.parameter();
    const Tensor weight = matrix.of(parameter.master);
    const float tallness = static_cast<float>(matrix.part->size) / static_cast<float>(parameter.cols);
    const int64_t first_row =
        parameter.kept_piece(*matrix.part).first_row - parameter.piece_of(*matrix.part).first_row;
    op.matrices.push_back(
        {.weight = weight,
         .direction = directions.row_range(std::ssize(op.matrices) * weight.rows, weight.rows),
         .compute = forms_of(matrix),
         .rules = {.rate = matrix.trained->rate,
                   .scale = std::sqrt(std::max(tallness, 1.0F)),
                   .weight_decay = matrix.trained->weight_decay},
         .rounding_key = key_for(settings.seed, "rounding " + matrix.part->name),
         .first_row = static_cast<int32_t>(first_row)});
  }
  device.run(op);
}

// A transposed FP8 form can be cut only into whole runs of 16 bytes.
bool has_forms_by_part(const Parameter& parameter) {
  return !parameter.written().target().columns || std::ranges::all_of(parameter.parts, [&](const Part& part) {
    return parameter.own_part(part).size % kFp8Multiple == 0;
  });
}

}  // namespace quaver
