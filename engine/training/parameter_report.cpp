#include "engine/training/parameter_report.h"

namespace quaver {
namespace {

// Of the rows that the master has.
int64_t form_bytes(const Parameter& matrix) {
  const Operand& forms = matrix.placement.sharded_forms ? matrix.written() : matrix.compute;
  int64_t bytes = forms.wide().data == matrix.master.data ? 0 : forms.wide().bytes();
  for (const GemmInput& form : {forms.by_rows(true), forms.by_columns(true)})
    bytes += form.data.bytes() + (form.layout != ScaleLayout::tensor ? form.scales.bytes() : 0);
  return bytes * matrix.master.rows / forms.rows();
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
    held.moments += trained.state_bytes();
    held.gradient_sum += matrix.final_gradient().bytes();
    held.gemm_forms += form_bytes(matrix);
  }
  return report;
}

}  // namespace quaver
