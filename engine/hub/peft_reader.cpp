#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "core/convert.h"
#include "engine/hub/hub_task.h"
#include "engine/hub/peft.h"
#include "engine/io/file.h"
#include "engine/storage/safetensors.h"
#include "layers/lora.h"

namespace quaver {
namespace {

void refuse_unless(const JsonValue& option, std::initializer_list<std::string_view> allowed) {
  if (option && std::ranges::count(allowed, option.dump()) == 0)
    option.fail(fmt::format("{:.100} is not supported", option.dump()));
}

// How many pairs of rank `r` a fused module has in one.
int64_t stacked_pairs(const JsonValue& config, const std::string& module, int64_t rank) {
  const JsonValue stacked = config["rank_pattern"][module];
  if (!stacked) return 1;
  const int64_t count = stacked.integer(rank, 3 * rank) / rank;
  if (count * rank != stacked.integer(rank, 3 * rank)) stacked.fail("a rank other than r is not supported");
  return count;
}

[[noreturn]] void refuse_own_rank(const JsonValue& value) {
  value.fail("a rank or alpha of one module's own is not supported");
}

// The tensors of an adapter's file, each of which is to be taken once.
class AdapterFile {
 public:
  AdapterFile(const std::filesystem::path& path, const Family& family)
      : family_(family), path_(path), file_(path) {
    constexpr std::string_view kPrefix = "base_model.model.";
    for (const std::string& name : file_.names()) {
      if (!left_
               .emplace(
                   canonical_hub_name(family_, name.substr(name.starts_with(kPrefix) ? kPrefix.size() : 0)),
                   name)
               .second)
        throw InputError("{}: {:.200} repeats another tensor", path_, name);
    }
  }

  const std::string& path() const { return path_; }
  bool contains(const std::string& name) const { return left_.contains(canonical_hub_name(family_, name)); }

  // Of the first of `names` that the file has.
  std::optional<int64_t> rows(const std::vector<std::string>& names) const {
    for (const std::string& name : names) {
      if (!contains(name)) continue;
      const NamedTensor stored = file_.tensor(left_.at(canonical_hub_name(family_, name)));
      if (stored.shape.empty() || stored.shape[0] < 1 || stored.shape[0] > 1 << 24)
        throw InputError("{}: {} has the shape [{}]", path_, stored.name, fmt::join(stored.shape, ", "));
      return stored.shape[0];
    }
    return std::nullopt;
  }

  std::vector<float> take(const std::string& name, const std::vector<int64_t>& shape) {
    const auto node = left_.extract(canonical_hub_name(family_, name));
    if (!node)
      throw InputError("{}: the tensor {} is missing; an adapter must be on every layer", path_, name);
    const NamedTensor stored = file_.tensor(node.mapped());
    if (stored.shape != shape || !is_wide(stored.dtype)) {
      throw InputError("{}: {} is {} [{}], and the model needs [{}] in fp32, bf16 or fp16", path_,
                       stored.name, name_of(stored.dtype), fmt::join(stored.shape, ", "),
                       fmt::join(shape, ", "));
    }
    std::vector<float> values(stored.bytes.size() / size_of(stored.dtype));
    decode(stored.bytes.data(), stored.dtype, values);
    if (!std::ranges::all_of(values, is_finite))
      throw InputError("{}: {} has values that are not finite", path_, stored.name);
    return values;
  }

  void check_all_taken() const {
    if (!left_.empty())
      throw InputError("{}: the model has no place for the tensor {:.200}", path_, left_.begin()->second);
  }

 private:
  const Family& family_;
  std::string path_;
  SafetensorsFile file_;
  std::map<std::string, std::string> left_;  // from the canonical name to the file's
};

// Gives each part of `weight` the one pair, of the `count` that are stacked, in which its rows are not zero.
void read_pairs(AdapterFile& file, const FileTensor& weight, int64_t count, PeftAdapter& adapter) {
  const std::string module = projection_of(weight.names.front());
  const int64_t rank = adapter.model.lora.rank;
  const int64_t width = count * rank;
  const std::vector<float> a = file.take(module + ".lora_A.weight", {width, weight.cols});
  const std::vector<float> b = file.take(module + ".lora_B.weight", {weight.rows(), width});
  for (int64_t index = 0; const Part& part : weight.parts) {
    std::vector<float> own_rows;
    for (int64_t row = 0; row < part.size; ++row)
      std::copy_n(&b[weight.file_row(part, row) * width], width, std::back_inserter(own_rows));
    const std::span rows(own_rows);
    std::set<int64_t> used;
    for (int64_t i = 0; i < std::ssize(rows); ++i) {
      if (rows[i] != 0) used.insert(i % width / rank);
    }
    if (used.size() > 1)
      throw InputError("{}: {} has another rank than the rest, which is not supported", file.path(), module);
    const int64_t first = rank * (used.empty() ? std::min(index, count - 1) : *used.begin());
    const std::string projection = projection_of(part.name);
    adapter.matrices[projection + kLoraA].assign(a.begin() + first * weight.cols,
                                                 a.begin() + (first + rank) * weight.cols);
    std::vector<float>& own = adapter.matrices[projection + kLoraB];
    for (int64_t row = 0; row < part.size; ++row)
      std::ranges::copy(rows.subspan(row * width + first, rank), std::back_inserter(own));
    ++index;
  }
}

// Its task and labels, and the rows of its embedding if it has one.
void reshape(const std::filesystem::path& folder, const JsonValue& config, const AdapterFile& file,
             ModelSpec& model) {
  if (const auto rows = file.rows(hub_tensors(model).front().names)) model.vocab = *rows;
  const JsonValue type = config["task_type"];
  const bool tags = type.string_or("") == "TOKEN_CLS";
  if (!tags && type.string_or("") != "SEQ_CLS") return;
  if (model.task == Task::hidden_spans || (tags && model.task != Task::masked_tokens)) families::refuse(type);
  model.tuning = tags ? Tuning::tag : Tuning::classify;
  const std::optional<int64_t> count = file.rows({hub_name_of_part(model, "head.classifier.weight")});
  const std::filesystem::path names = folder / kAdapterLabelsFile;
  const bool has_names = std::filesystem::exists(names);
  if (!has_names && (!count || count == std::ssize(model.labels))) return;
  const std::string text = has_names ? read_whole_file(names, 16 << 20) : "{}";
  model.labels =
      read_labels(JsonValue::parse(text, has_names ? names.string() : file.path()), count.value_or(2));
}

// The tensors of `modules_to_save`. PEFT trains a copy of each module, even of two that were tied.
void read_whole_modules(AdapterFile& file, const JsonValue& config, const std::vector<FileTensor>& tensors,
                        PeftAdapter& adapter) {
  const ModelSpec& model = adapter.model;
  for (const JsonValue& module : config["modules_to_save"].elements()) {
    // PEFT lists these for every classifier, whichever of them it has.
    const std::string& name = module.string();
    if (name == "score" || name.ends_with("classifier")) continue;
    const auto lacks = [&](const FileTensor& tensor) {
      const auto is_listed = [&](const std::string& own) {
        return ('.' + projection_of(own)).ends_with('.' + name);
      };
      const auto is_saved = [&](const std::string& own) { return file.contains(own); };
      return std::ranges::any_of(tensor.names, is_listed) && std::ranges::none_of(tensor.names, is_saved);
    };
    if (std::ranges::any_of(tensors, lacks)) module.fail(fmt::format("{} lacks this module", file.path()));
  }
  for (const FileTensor& tensor : tensors) {
    const std::string& part = tensor.parts.front().name;
    if (!has_token_rows(part) && !(model.has_labels() && part.starts_with("head."))) continue;
    int copies = 0;
    for (const std::string& name : tensor.names) {
      if (!file.contains(name)) continue;
      std::vector<float> values = file.take(name, tensor.shape());
      if (copies++ > 0 && values != adapter.matrices[part])
        throw InputError("{}: {} differs from {}, to which the model ties it", file.path(), name,
                         tensor.names.front());
      adapter.matrices[part] = std::move(values);
    }
    if (copies == 1 && part.starts_with("embedding.") && model.tied && !model.has_labels() &&
        !config["ensure_weight_tying"].boolean_or(false)) {
      config["modules_to_save"].fail("the model ties its embedding and its head, and only one is saved");
    }
    if (copies > 0 && has_token_rows(part)) adapter.model.lora.embeddings = true;
  }
}

}  // namespace

JsonValue read_adapter_config(const std::filesystem::path& folder) {
  constexpr int64_t kMostBytes = 4 << 20;
  const std::filesystem::path path = folder / kAdapterConfigFile;
  return JsonValue::parse(read_whole_file(path, kMostBytes), path.string());
}

LoraSpec lora_of_adapter_config(const JsonValue& config) {
  refuse_unless(config["peft_type"], {R"("LORA")"});
  refuse_unless(config["bias"], {R"("none")"});
  // The other methods change the base model's weights as the adapter loads.
  refuse_unless(config["init_lora_weights"],
                {"true", "false", R"("gaussian")", R"("eva")", R"("orthogonal")"});
  for (const char* key : {"use_dora", "lora_bias", "layers_to_transform", "layer_replication",
                          "trainable_token_indices", "target_parameters", "alora_invocation_tokens",
                          "use_qalora", "use_bdlora", "arrow_config", "kasa_config", "monteclora_config"}) {
    refuse_unless(config[key], {"false", "[]"});
  }
  LoraSpec lora{.rank = config["r"] ? config["r"].integer(1, kMostLoraRank) : 8,
                .alpha = config["lora_alpha"].number_or(8)};
  if (lora.alpha <= 0) config["lora_alpha"].fail("expected a number above 0");

  const bool stabilised = config["use_rslora"].boolean_or(false);
  for (const char* key : {"rank_pattern", "alpha_pattern"}) {
    config[key].for_each_member([&](const std::string& module, const JsonValue& value) {
      if (stabilised) refuse_own_rank(value);
      const double stacked_alpha = lora.alpha * static_cast<double>(stacked_pairs(config, module, lora.rank));
      if (config["alpha_pattern"][module].number_or(lora.alpha) != stacked_alpha) {
        config["alpha_pattern"].fail(
            fmt::format("{:.100} has another alpha / rank than the rest, which is not supported", module));
      }
    });
  }
  if (stabilised) lora.alpha *= std::sqrt(static_cast<double>(lora.rank));
  return lora;
}

PeftAdapter read_peft_adapter(const std::filesystem::path& folder, const ModelSpec& base) {
  const JsonValue config = read_adapter_config(folder);
  PeftAdapter adapter{base};
  const LoraSpec lora = lora_of_adapter_config(config);
  if (!std::filesystem::exists(folder / kAdapterWeightsFile)) {
    throw InputError(
        "{} has no {}; to convert an adapter_model.bin, load it in PEFT and call save_pretrained",
        folder.string(), kAdapterWeightsFile);
  }
  AdapterFile file(folder / kAdapterWeightsFile, family_of(base));
  reshape(folder, config, file, adapter.model);
  std::vector<FileTensor> weights = hub_tensors(adapter.model);
  adapter.model.lora = lora;
  read_whole_modules(file, config, weights, adapter);
  std::erase_if(weights, [](const FileTensor& tensor) { return tensor.cols == 0; });

  for (const char* key : {"rank_pattern", "alpha_pattern"}) {
    config[key].for_each_member([&](const std::string& module, const JsonValue& value) {
      const auto is_fused = [&](const FileTensor& weight) {
        return weight.parts.size() > 1 && module_word(weight) == module;
      };
      if (std::ranges::none_of(weights, is_fused)) refuse_own_rank(value);
    });
  }

  // The tensors say which the targets are, as target_modules may be a pattern.
  std::set<std::string> found;
  for (const FileTensor& weight : weights) {
    if (!file.contains(projection_of(weight.names.front()) + ".lora_A.weight")) continue;
    for (const Part& part : weight.parts) found.insert(lora_target_of(part.name));
  }
  std::ranges::copy_if(kLoraTargets, std::back_inserter(adapter.model.lora.targets),
                       [&](const char* target) { return found.contains(target); });
  for (const FileTensor& weight : weights) {
    if (!adapter.model.lora.adapts(weight.parts[0].name)) continue;
    read_pairs(
        file, weight,
        weight.parts.size() > 1 ? stacked_pairs(config, module_word(weight), adapter.model.lora.rank) : 1,
        adapter);
  }
  file.check_all_taken();
  if (adapter.model.lora.targets.empty()) throw InputError("{} holds no tensors of LoRA pairs", file.path());
  return adapter;
}

}  // namespace quaver
