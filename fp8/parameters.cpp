#include "fp8/parameters.h"

#include <fnmatch.h>

#include <algorithm>

#include "core/error.h"
#include "core/random.h"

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

}  // namespace

uint64_t key_for(uint64_t seed, std::string_view name) {
  for (const char letter : name) seed = random_u64(seed, 0, static_cast<unsigned char>(letter));
  return seed;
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

Parameter& ParameterStore::add(const std::string& name, std::vector<Part> parts, int64_t multiple) {
  int64_t size = 0;
  std::size_t frozen_parts = 0;
  for (Part& part : parts) {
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
                                            .trainable = frozen_parts == 0});
}

Parameter& ParameterStore::add_matrix(const std::string& name, std::vector<Part> parts, int64_t cols,
                                      int64_t multiple) {
  Parameter& matrix = add(name, std::move(parts), multiple);
  matrix.cols = cols;
  return matrix;
}

Parameter& ParameterStore::add_vector(const std::string& name, std::vector<Part> parts, int64_t multiple) {
  Parameter& vector = add(name, std::move(parts), multiple);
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
  std::vector<std::string> unused = frozen_;
  for (Parameter& parameter : parameters_) {
    for (const Part& part : parameter.parts) {
      std::erase_if(unused, [&](const std::string& pattern) {
        return matches(pattern, parameter.name) || matches(pattern, part.name);
      });
    }
    parameter.narrow = precision.narrow_matrices && parameter.gemm_only && parameter.trainable &&
                       parameter.cols % kFp8Multiple == 0;
    parameter.master =
        device.zeros(parameter.narrow ? DType::f16 : precision.parameters, parameter.rows, parameter.cols);
    Forms forms = parameter.forms;
    forms.columns = forms.columns && with_gradients;
    const CastPlan plan =
        parameter.scale ? scales.plan(*parameter.scale, Phase::train) : scales.frozen_weight_plan();
    parameter.compute = Operand::over(device, parameter.master, precision.activations, forms, plan);
  }
  if (!unused.empty()) {
    throw InputError("model.freeze: '{}' matches no parameter; names look like '{}'", unused.front(),
                     parameters_[parameters_.size() / 2].name);
  }
  if (!with_gradients) return;
  gradients_ = allocate_gradients(device, DType::f32, false);
  narrow_gradients_ =
      allocate_gradients(device, precision.activations == DType::bf16 ? DType::bf16 : DType::f32, true);
}

Tensor ParameterStore::allocate_gradients(Device& device, DType dtype, bool narrow) {
  const auto belongs = [&](const Parameter& parameter) {
    return parameter.trainable && parameter.narrow == narrow;
  };
  int64_t total = 0;
  for (const Parameter& parameter : parameters_) total += belongs(parameter) ? padded_elements(parameter) : 0;
  if (total == 0) return {};
  Tensor all = device.zeros(dtype, 1, total);
  int64_t offset = 0;
  for (Parameter& parameter : parameters_) {
    if (!belongs(parameter)) continue;
    parameter.grad = all.col_range(offset, parameter.master.size()).reshaped(parameter.rows, parameter.cols);
    offset += padded_elements(parameter);
  }
  return all;
}

void ParameterStore::clear_gradients(Device& device) const {
  for (const Tensor& all : {gradients_, narrow_gradients_}) {
    if (all) device.run(Zero{all});
  }
}

void ParameterStore::initialize(Device& device, uint64_t seed) const {
  for (const Parameter& parameter : parameters_) {
    for (const Part& part : parameter.parts) {
      device.run(Initialize{parameter.slice(parameter.master, part), part.mean, part.deviation,
                            key_for(seed, part.name)});
    }
  }
}

void ParameterStore::refresh(Device& device, bool measure_scales) {
  for (Parameter& parameter : parameters_)
    parameter.compute.fill_from(device, parameter.master, measure_scales);
}

int64_t ParameterStore::element_count() const {
  int64_t count = 0;
  for (const Parameter& parameter : parameters_) count += parameter.element_count();
  return count;
}

}  // namespace quaver
