#include "engine/hub/tensor_names.h"

#include <fnmatch.h>

#include <algorithm>

#include "core/error.h"
#include "layers/models/model.h"

namespace quaver {
namespace {

void replace_first(std::string& text, std::string_view from, std::string_view to) {
  if (const size_t at = text.find(from); at != std::string::npos) text.replace(at, from.size(), to);
}

// "layers.3.mlp.up.weight" is a module with its number, and a suffix. The result's names are whole.
HubModule hub_module_of(const HubModules& modules, const std::string& ours) {
  std::string suffix = ours.substr(ours.rfind('.'));
  std::string module = ours.substr(0, ours.size() - suffix.size());
  std::string number;
  if (const size_t digit = module.find_first_of("0123456789"); digit != std::string::npos) {
    number = module.substr(digit, module.find('.', digit) - digit);
    module.replace(digit, number.size(), "#");
  }
  auto found = std::ranges::find(modules, module + suffix, &HubModule::ours);
  if (found != modules.end()) {
    suffix.clear();
  } else {
    found = std::ranges::find(modules, module, &HubModule::ours);
  }
  if (found == modules.end())
    throw InputError("transformers' model of this family has nothing like {}", ours);
  HubModule named = *found;
  for (std::string& name : named.theirs) replace_first(name += suffix, "#", number);
  return named;
}

bool is_rotated(const Part& part) {
  const std::string projection = lora_target_of(part.name);
  return projection == "q" || projection == "k";
}

// The first half of a head's rotating elements come first in both orders. We keep the second half at the
// head's middle, so that every model pairs i with i + head_dim / 2, and the file has them next.
int64_t element_in_file(int64_t ours, int64_t head_dim, int64_t rotary_width) {
  const int64_t pairs = rotary_width / 2;
  const int64_t middle = head_dim / 2;
  if (ours < pairs || ours >= middle + pairs) return ours;
  return ours < middle ? ours + pairs : ours - middle + pairs;
}

}  // namespace

int64_t FileTensor::rows() const { return parts.back().first + parts.back().size - parts.front().first; }

std::vector<int64_t> FileTensor::shape() const {
  if (cols == 0) return {rows()};
  return is_transposed() ? std::vector{cols, rows()} : std::vector{rows(), cols};
}

int64_t FileTensor::file_row(const Part& part, int64_t row) const {
  const int64_t first = part.first - parts.front().first;
  if (!is_reordered()) return first + row;
  const int64_t head = row / head_dim;
  const int64_t element =
      is_rotated(part) ? element_in_file(row % head_dim, head_dim, rotary_width) : row % head_dim;
  if (layout != HubModule::by_head) return first + head * head_dim + element;
  return (head * std::ssize(parts) + first / part.size) * head_dim + element;
}

std::vector<float> FileTensor::gather(
    const std::function<std::vector<float>(const Part&)>& values_of_part) const {
  const int64_t width = std::max<int64_t>(cols, 1);
  std::vector<float> values;
  for (const Part& part : parts) {
    std::vector<float> own = values_of_part(part);
    if (parts.size() == 1 && !is_reordered()) {
      values = std::move(own);
      break;
    }
    values.resize(rows() * width);
    for (int64_t row = 0; row < part.size; ++row)
      std::copy_n(&own[row * width], width, &values[file_row(part, row) * width]);
  }
  if (is_transposed()) return transposed(values, rows());
  return values;
}

std::vector<FileTensor> hub_tensors(const ModelSpec& model) {
  const HubModules modules = family_of(model).hub_modules(model);
  const Model declared(model, {}, {});
  std::vector<FileTensor> tensors;
  for (const Parameter& parameter : declared.parameters().all()) {
    if (is_lora(parameter.name)) continue;
    for (const Part& part : parameter.parts) {
      HubModule module = hub_module_of(modules, part.name);
      if (model.tied && part.name == "embedding.tokens.weight")
        module.theirs = families::joined(module.theirs, hub_module_of(modules, "head.weight").theirs);
      if (tensors.empty() || tensors.back().names != module.theirs)
        tensors.push_back(
            {std::move(module.theirs), {}, parameter.is_vector() ? 0 : parameter.cols, module.layout});
      FileTensor& tensor = tensors.back();
      tensor.parts.push_back(part);
      if (module.layout == HubModule::by_head || (model.rotary_share < 1 && is_rotated(part))) {
        tensor.head_dim = model.layer.head_dim;
        tensor.rotary_width = model.rotary_width();
      }
    }
  }
  return tensors;
}

std::string hub_name_of_part(const ModelSpec& model, const std::string& part) {
  return hub_module_of(family_of(model).hub_modules(model), part).theirs.front();
}

std::string canonical_hub_name(const Family& family, std::string name) {
  for (const std::string& prefix : family.prefixes) {
    if (name.starts_with(prefix)) name.erase(0, prefix.size());
  }
  replace_first(name, "LayerNorm.gamma", "LayerNorm.weight");
  replace_first(name, "LayerNorm.beta", "LayerNorm.bias");
  return name;
}

bool is_unused_hub_tensor(const Family& family, const std::string& name) {
  return std::ranges::any_of(family.unused, [&](const std::string& pattern) {
    return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
  });
}

bool is_head_tensor(ModelSpec model, const std::string& name) {
  const Family& family = family_of(model);
  const auto is_or_holds_it = [&](const std::string& theirs) {
    const std::string module = canonical_hub_name(family, theirs);
    return name == module || projection_of(name) == module;
  };
  for (const Tuning tuning : {Tuning::classify, Tuning::tag}) {
    model.tuning = tuning;
    for (const HubModule& module : family.hub_modules(model)) {
      if (module.ours.starts_with("head") && std::ranges::any_of(module.theirs, is_or_holds_it)) return true;
    }
  }
  return name.starts_with("head.");
}

std::vector<float> transposed(const std::vector<float>& values, int64_t rows) {
  constexpr int64_t kBand = 16;  // rows that fill a cache line of the result
  const int64_t cols = std::ssize(values) / rows;
  std::vector<float> result(values.size());
  for (int64_t band = 0; band < rows; band += kBand) {
    for (int64_t col = 0; col < cols; ++col) {
      for (int64_t row = band; row < std::min(band + kBand, rows); ++row)
        result[col * rows + row] = values[row * cols + col];
    }
  }
  return result;
}

}  // namespace quaver
