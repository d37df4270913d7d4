#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <set>

#include "core/convert.h"
#include "engine/hub/hub_task.h"
#include "engine/hub/peft.h"
#include "engine/io/file.h"
#include "engine/io/json.h"
#include "engine/storage/safetensors.h"
#include "layers/lora.h"

namespace quaver {
namespace {

int64_t count_pairs(const FileTensor& tensor, const LoraSpec& lora) {
  if (tensor.cols == 0) return 0;
  return std::ranges::count_if(tensor.parts, [&](const Part& part) { return lora.adapts(part.name); });
}

// The A and B of a whole tensor of the base model.
std::pair<std::vector<float>, std::vector<float>> stack_pairs(const FileTensor& weight, const LoraSpec& lora,
                                                              const PartReader& read) {
  const int64_t width = count_pairs(weight, lora) * lora.rank;
  std::vector<float> a;
  std::vector<float> b(weight.rows() * width);
  for (const Part& part : weight.parts) {
    if (!lora.adapts(part.name)) continue;
    const int64_t first = std::ssize(a) / weight.cols;
    const std::vector<float> own = read({projection_of(part.name) + kLoraB, part.size});
    for (int64_t row = 0; row < part.size; ++row)
      std::copy_n(&own[row * lora.rank], lora.rank, &b[weight.file_row(part, row) * width + first]);
    std::ranges::copy(read({projection_of(part.name) + kLoraA, lora.rank}), std::back_inserter(a));
  }
  return {std::move(a), std::move(b)};
}

// PEFT matches the ends of names. The last word will do, unless a module that is no target has it too.
std::set<std::string> target_modules(const std::vector<FileTensor>& tensors, const LoraSpec& lora) {
  std::set<std::string> others;
  for (const FileTensor& tensor : tensors) {
    if (count_pairs(tensor, lora) == 0 && tensor.cols > 0) others.insert(module_word(tensor));
  }
  std::set<std::string> names;
  for (const FileTensor& tensor : tensors) {
    if (count_pairs(tensor, lora) == 0) continue;
    names.insert(others.contains(module_word(tensor)) ? projection_of(tensor.names.front())
                                                      : module_word(tensor));
  }
  return names;
}

Json task_of(const ModelSpec& model) {
  if (model.has_labels()) return model.tuning == Tuning::tag ? "TOKEN_CLS" : "SEQ_CLS";
  if (model.task == Task::masked_tokens) return nullptr;
  return model.task == Task::hidden_spans ? "SEQ_2_SEQ_LM" : "CAUSAL_LM";
}

// The names under which a tensor is saved whole, if it was trained. PEFT copies each module that has it.
std::vector<std::string> whole_names(const FileTensor& tensor, const ModelSpec& model) {
  const std::string& part = tensor.parts.front().name;
  if (!(has_token_rows(part) ? model.lora.embeddings : model.has_labels() && part.starts_with("head.")))
    return {};
  if (model.has_labels()) return {tensor.names.front()};
  if (part != "head.bias") return tensor.names;
  // Its other name would be that of a module around the whole head.
  return {projection_of(hub_name_of_part(model, "head.weight")) + ".bias"};
}

// PEFT takes all that a classifier holds as one module.
std::string module_to_save(const std::string& name) {
  return name.starts_with("classifier.") ? "classifier" : projection_of(name);
}

}  // namespace

void write_peft_adapter(const std::filesystem::path& folder, const ModelSpec& model, const PartReader& read,
                        const std::string& base_name, DType dtype) {
  const LoraSpec& lora = model.lora;
  const std::vector<FileTensor> tensors = hub_tensors(model);
  Json config = {{"peft_type", "LORA"},
                 {"task_type", task_of(model)},
                 {"base_model_name_or_path", base_name},
                 {"r", lora.rank},
                 {"lora_alpha", lora.alpha},
                 {"lora_dropout", std::stod(fmt::to_string(lora.dropout))},  // 0.1, not its FP32 neighbour
                 {"bias", "none"},
                 {"fan_in_fan_out", std::ranges::any_of(tensors, &FileTensor::is_transposed)},
                 {"target_modules", target_modules(tensors, lora)}};
  std::deque<std::vector<std::byte>> memory;
  std::vector<NamedTensor> named;
  std::set<std::string> whole_modules;
  for (const FileTensor& tensor : tensors) {
    const std::vector<std::string> names = whole_names(tensor, model);
    if (names.empty()) continue;
    const std::vector<float> values = tensor.gather(read);
    encode(values, dtype, memory.emplace_back(values.size() * size_of(dtype)).data());
    for (const std::string& name : names) {
      named.push_back({"base_model.model." + name, dtype, tensor.shape(), memory.back()});
      whole_modules.insert(module_to_save(name));
    }
  }
  if (!whole_modules.empty()) config["modules_to_save"] = whole_modules;
  for (const FileTensor& weight : tensors) {
    const int64_t count = count_pairs(weight, lora);
    if (count == 0) continue;
    if (count > 1) {
      const std::string module = module_word(weight);
      config["rank_pattern"][module] = count * lora.rank;
      config["alpha_pattern"][module] = static_cast<double>(count) * lora.alpha;
    }
    const auto add = [&](char letter, const std::vector<float>& values, int64_t rows) {
      encode(values, dtype, memory.emplace_back(values.size() * size_of(dtype)).data());
      named.push_back(
          {fmt::format("base_model.model.{}.lora_{}.weight", projection_of(weight.names.front()), letter),
           dtype,
           {rows, std::ssize(values) / rows},
           memory.back()});
    };
    const auto [a, b] = stack_pairs(weight, lora, read);
    add('A', a, count * lora.rank);
    add('B', b, weight.rows());
  }
  write_safetensors(folder / kAdapterWeightsFile, named);
  if (model.has_labels())
    write_file_atomically(folder / kAdapterLabelsFile, label_maps(model.labels).dump(2) + '\n');
  write_file_atomically(folder / kAdapterConfigFile,
                        config.dump(2, ' ', false, Json::error_handler_t::replace) + '\n');
}

}  // namespace quaver
