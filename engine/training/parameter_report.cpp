#include "engine/training/parameter_report.h"

namespace quaver {
namespace {

int64_t form_bytes(const Parameter& matrix) {
  const Tensor& wide = matrix.compute.wide();
  int64_t bytes = wide.data == matrix.master.data ? 0 : wide.bytes();
  for (const GemmInput& form : {matrix.compute.by_rows(true), matrix.compute.by_columns(true)})
    bytes += form.data.bytes() + (form.layout != ScaleLayout::tensor ? form.scales.bytes() : 0);
  return bytes;
}

}  // namespace

ParameterReport report_parameters(const ParameterStore& parameters, const Optimizer& optimizer) {
  ParameterReport report;
  for (const Parameter& parameter : parameters.all()) {
    report.parameters.push_back(
        {parameter.name, parameter.element_count(), replacement_of(parameter, parameters.precision())});
    if (is_scalable(parameter)) report.matrix_elements += parameter.own_rows() * parameter.own_cols();
  }
  MatrixBytes& held = report.held;
  for (const Trained& trained : optimizer.trained()) {
    const Parameter& matrix = *trained.parameter;
    if (!is_scalable(matrix)) continue;
    held.elements += matrix.master.size();
    held.master += matrix.master.bytes();
    held.reduced_gradient += matrix.reduced.payload().bytes();
    held.moments += trained.state_bytes();
    held.gradient_sum += matrix.grad.bytes();
    held.gemm_forms += form_bytes(matrix);
  }
  return report;
}

}  // namespace quaver
