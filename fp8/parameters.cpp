#include "fp8/parameters.h"

#include <fnmatch.h>

#include <algorithm>

#include "core/error.h"
#include "core/random.h"
#include "fp8/replacer.h"

namespace quaver {
namespace {

bool matches(const std::string& pattern, const std::string& name) {
  return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

int64_t used_size(const Parameter& parameter) {
  return parameter.parts.back().first + parameter.parts.back().size;
}

int64_t padded_elements(const Parameter& parameter) {
  return round_up(parameter.rows * parameter.cols, Arena::kAlignment / size_of(DType::bf16));
}

CastPlan plan_of(const Parameter& parameter, const ScaleTable& scales) {
  CastPlan plan = parameter.scale ? scales.plan(*parameter.scale, Phase::train) : scales.frozen_weight_plan();
  plan.peers = parameter.split.peers();
  return plan;
}

int64_t piece_size(const std::string& name, int64_t size, int64_t pieces) {
  if (size % pieces != 0) throw Error("{}: {} does not divide among {} ranks", name, size, pieces);
  return size / pieces;
}

}  // namespace

uint64_t key_for(uint64_t seed, std::string_view name) {
  for (const char letter : name) seed = random_u64(seed, 0, static_cast<unsigned char>(letter));
  return seed;
}

GemmInput Parameter::by_rows(bool fp8) const {
  if (home.weight_exchange == nullptr) return compute.by_rows(fp8);
  return home.weight_exchange->read(*this, {.wide = !fp8, .rows = fp8});
}

GemmInput Parameter::by_columns(bool fp8) const {
  if (fp8 && transposer != nullptr) {
    GemmInput input = by_rows(true);
    input.data = ScalingTensor(input.data).transpose(*transposer).payload();
    return input;
  }
  if (home.weight_exchange == nullptr) return compute.by_columns(fp8);
  GemmInput input = home.weight_exchange->read(*this, {.wide = !fp8, .columns = fp8});
  input.transposed = !fp8;
  return input;
}

void Parameter::add_gradient(const std::function<void(const Tensor&)>& add) const {
  hooks->writing(*this);
  add(home.gradient_exchange != nullptr ? home.gradient_exchange->gradient_term(*this) : grad);
}

std::vector<Part> Parameter::named_tensors() const {
  if (saved_whole) return {{.name = name, .size = used_size(*this)}};
  return parts;
}

std::vector<int64_t> Parameter::shape_of(const Part& part) const {
  if (is_vector) return {part.size};
  return {part.size, cols};
}

Tensor Parameter::slice(const Tensor& whole, const Part& part) const {
  return is_vector ? whole.col_range(part.first, part.size) : whole.row_range(part.first, part.size);
}

int64_t Parameter::element_count() const { return used_size(*this) * (is_vector ? 1 : cols); }

Parameter& ParameterStore::add(const std::string& name, std::vector<Part> parts, int64_t multiple,
                               Split split) {
  int64_t size = 0;
  std::size_t frozen_parts = 0;
  for (Part& part : parts) {
    part.size = piece_size(part.name, part.size, split.count(Axis::outputs));
    part.first = std::exchange(size, size + part.size);
    frozen_parts += is_frozen(name) || is_frozen(part.name) ? 1 : 0;
  }
  if (frozen_parts != 0 && frozen_parts != parts.size()) {
    throw InputError("model.freeze covers only part of {}, which is one buffer; freeze all of it or none",
                     name);
  }
  return parameters_.emplace_back(Parameter{.name = name,
                                            .parts = std::move(parts),
                                            .rows = round_up(size, multiple),
                                            .trainable = frozen_parts == 0,
                                            .split = split});
}

Parameter& ParameterStore::add_matrix(const std::string& name, std::vector<Part> parts, int64_t cols,
                                      int64_t multiple, Split split) {
  Parameter& matrix = add(name, std::move(parts), multiple, split);
  matrix.cols = piece_size(name, cols, split.count(Axis::inputs));
  return matrix;
}

Parameter& ParameterStore::add_vector(const std::string& name, std::vector<Part> parts, int64_t multiple,
                                      Split split) {
  Parameter& vector = add(name, std::move(parts), multiple, split);
  vector.cols = std::exchange(vector.rows, 1);
  vector.is_vector = true;
  vector.forms.wide = true;
  return vector;
}

bool ParameterStore::is_frozen(const std::string& name) const {
  return std::any_of(frozen_.begin(), frozen_.end(),
                     [&](const std::string& pattern) { return matches(pattern, name); });
}

void ParameterStore::allocate(Device& device, Precision precision, const ScaleTable& scales,
                              bool with_gradients) {
  precision_ = precision;
  replace_matrices(parameters_, precision);
  std::vector<std::string> unused = frozen_;
  for (Parameter& parameter : parameters_) {
    for (const Part& part : parameter.parts) {
      std::erase_if(unused, [&](const std::string& pattern) {
        return matches(pattern, parameter.name) || matches(pattern, part.name);
      });
    }
    parameter.hooks = hooks_.get();
    Forms forms = parameter.forms;
    forms.columns = forms.columns && with_gradients;
    // Block scales would have to be transposed too.
    if (precision.one_fp8_form && parameter.scaled && !parameter.stores_transpose && forms.rows &&
        forms.columns && plan_of(parameter, scales).layout == ScaleLayout::tensor) {
      forms.columns = false;
      parameter.transposer = &device;
    }
    if (parameter.home.here) {
      parameter.master =
          device.zeros(parameter.scaled ? DType::f16 : precision.parameters, parameter.rows, parameter.cols);
      parameter.compute =
          Operand::over(device, parameter.master, precision.activations, forms, plan_of(parameter, scales));
    } else if (parameter.home.weight_exchange == nullptr) {
      parameter.compute = blank_compute(device, parameter, forms, scales);
    }
  }
  if (!unused.empty()) {
    throw InputError("model.freeze: '{}' matches no parameter; names look like '{}'", unused.front(),
                     parameters_[parameters_.size() / 2].name);
  }
  if (!with_gradients) return;
  gradients_ = allocate_gradients(device, false);
  scaled_gradients_ = allocate_gradients(device, true);
}

Operand ParameterStore::blank_compute(Device& device, const Parameter& parameter, Forms forms,
                                      const ScaleTable& scales) const {
  CastPlan plan = plan_of(parameter, scales);
  plan.measured = false;  // the owner measures
  return Operand::empty(device, precision_.activations, parameter.rows, parameter.cols, forms, plan);
}

DType ParameterStore::gradient_type(bool scaled) const {
  return scaled && precision_.activations == DType::bf16 ? DType::bf16 : DType::f32;
}

Tensor ParameterStore::allocate_gradients(Device& device, bool scaled) {
  std::vector<Parameter*> members;
  int64_t total = 0;
  for (Parameter& parameter : parameters_) {
    const bool kept = parameter.home.here || parameter.home.gradient_exchange == nullptr;
    if (!parameter.trainable || parameter.scaled != scaled || !kept) continue;
    members.push_back(&parameter);
    total += padded_elements(parameter);
  }
  if (total == 0) return {};
  std::stable_partition(members.begin(), members.end(),
                        [](const Parameter* member) { return member->home.here; });
  Tensor all = device.zeros(gradient_type(scaled), 1, total);
  int64_t offset = 0;
  for (Parameter* member : members) {
    member->grad = all.col_range(offset, member->rows * member->cols).reshaped(member->rows, member->cols);
    offset += padded_elements(*member);
  }
  return all;
}

Tensor ParameterStore::own_gradients() const {
  int64_t count = 0;  // they come first
  for (const Parameter& parameter : parameters_) {
    if (parameter.grad && !parameter.scaled && parameter.home.here) count += padded_elements(parameter);
  }
  return count > 0 ? gradients_.col_range(0, count) : Tensor{};
}

int64_t ParameterStore::gradient_bytes() const {
  int64_t bytes = gradients_.bytes() + scaled_gradients_.bytes();
  for (const Parameter& parameter : parameters_) bytes += parameter.reduced.payload().bytes();
  return bytes;
}

void ParameterStore::clear_gradients(Device& device) const {
  for (const Tensor& all : {gradients_, scaled_gradients_}) {
    if (all) device.run(Zero{all});
  }
}

void ParameterStore::initialize(Device& device, uint64_t seed) const {
  for (const Parameter& parameter : parameters_) {
    if (!parameter.home.here) continue;
    for (const Part& part : parameter.parts) {
      const int64_t output = parameter.first_output(part);
      device.run(Initialize{.out = parameter.slice(parameter.master, part),
                            .mean = part.mean,
                            .deviation = part.deviation,
                            .key = key_for(seed, part.name),
                            .first_row = parameter.is_vector ? 0 : output,
                            .first_col = parameter.is_vector ? output : parameter.first_input()});
    }
  }
}

void ParameterStore::refresh(Device& device, bool measure_scales) {
  for (Parameter& parameter : parameters_) {
    if (parameter.home.here) parameter.compute.fill_from(device, parameter.master, measure_scales);
  }
}

int64_t ParameterStore::element_count() const {
  int64_t count = 0;
  for (const Parameter& parameter : parameters_) count += parameter.whole_element_count();
  return count;
}

}  // namespace quaver
