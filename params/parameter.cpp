#include "params/parameter.h"

#include "core/error.h"
#include "params/gradient_hooks.h"
#include "params/unit.h"

namespace quaver {

int64_t Parameter::own_element_count() const {
  return element_count() / (placement.split ? placement.split.peers()->count() : 1);
}

Piece Parameter::piece_of(const Part& part) const {
  const Split& split = placement.split;
  const auto start = [&](int64_t index) { return piece_start(part.size, split.count(Axis::outputs), index); };
  const int64_t top = start(split.index(Axis::outputs));
  const int64_t width = cols / split.count(Axis::inputs);
  return {top, start(split.index(Axis::outputs) + 1) - top, split.index(Axis::inputs) * width, width};
}

Part Parameter::own_part(Part part) const {
  part.first /= placement.split.count(Axis::outputs);
  part.size = piece_of(part).rows;
  return part;
}

Tensor Parameter::slice(const Tensor& buffer, const Part& part) const {
  const Part own = own_part(part);
  return is_vector() ? buffer.col_range(own.first, own.size) : buffer.row_range(own.first, own.size);
}

void Parameter::require_acquired() const {
  if (unit != nullptr && !unit->acquired()) throw Error("{} is read while its unit is not acquired", name);
}

GemmInput Parameter::by_rows(bool fp8) const {
  require_acquired();
  if (!placement.forms.sharded()) return compute.by_rows(fp8);
  return exchange->read(*this, {.wide = !fp8, .rows = fp8});
}

GemmInput Parameter::by_columns(bool fp8) const {
  require_acquired();
  if (fp8 && transposer != nullptr) {
    GemmInput input = by_rows(true);
    input.data = ScalingTensor(input.data).transpose(*transposer).payload();
    return input;
  }
  if (!placement.forms.sharded()) return compute.by_columns(fp8);
  GemmInput input = exchange->read(*this, {.wide = !fp8, .columns = fp8});
  input.transposed = !fp8;
  return input;
}

void Parameter::add_gradient(const std::function<void(const Tensor&)>& add) const {
  if (hooks->has_run(*this)) throw Error("the gradient of {} is written after it was ready", name);
  add(placement.gradient.sharded() ? exchange->gradient_term(*this) : grad);
}

void Parameter::gradient_ready() const { hooks->ready(*this); }

}  // namespace quaver
