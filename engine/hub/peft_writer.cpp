#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <set>

#include "core/convert.h"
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

Json task_of(Task task) {
  if (task == Task::masked_tokens) return nullptr;
  return task == Task::hidden_spans ? "SEQ_2_SEQ_LM" : "CAUSAL_LM";
}

}  // namespace

void write_peft_adapter(const std::filesystem::path& folder, const ModelSpec& model, const PartReader& read,
                        const std::string& base_name, DType dtype) {
  const LoraSpec& lora = model.lora;
  const std::vector<FileTensor> tensors = hub_tensors(model);
  Json config = {{"peft_type", "LORA"},
                 {"task_type", task_of(model.task)},
                 {"base_model_name_or_path", base_name},
                 {"r", lora.rank},
                 {"lora_alpha", lora.alpha},
                 {"lora_dropout", std::stod(fmt::to_string(lora.dropout))},  // 0.1, not its FP32 neighbour
                 {"bias", "none"},
                 {"fan_in_fan_out", std::ranges::any_of(tensors, &FileTensor::is_transposed)},
                 {"target_modules", target_modules(tensors, lora)}};
  std::deque<std::vector<std::byte>> memory;
  std::vector<NamedTensor> named;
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
  write_file_atomically(folder / kAdapterConfigFile,
                        config.dump(2, ' ', false, Json::error_handler_t::replace) + '\n');
}

}  // namespace quaver
