#pragma once

#include <functional>

#include "engine/families/family.h"
#include "params/store.h"

// What Hugging Face files call a model's tensors, and how they lay them out.
namespace quaver {

// One tensor of a file: one or more of a parameter's parts, one below the other.
struct FileTensor {
  std::vector<std::string> names;  // the usual one, then those of the tensors that are tied to it
  std::vector<Part> parts;
  int64_t cols = 0;  // 0 for a vector
  HubModule::Layout layout = HubModule::plain;
  // Of the heads of q, k and v, if their rows are in another order than ours.
  int64_t head_dim = 0;
  int64_t rotary_width = 0;

  int64_t rows() const;
  std::vector<int64_t> shape() const;
  bool is_transposed() const { return cols > 0 && layout == HubModule::transposed; }
  bool is_reordered() const { return head_dim > 0; }
  // Where the file has a row of one of the parts.
  int64_t file_row(const Part& part, int64_t row) const;
  // The values as the file has them, from those of each part.
  std::vector<float> gather(const std::function<std::vector<float>(const Part&)>& values_of_part) const;
};

// Every tensor of a model that `transformers` has, which leaves out its adapters.
std::vector<FileTensor> hub_tensors(const ModelSpec& model);

// The usual name of one of the model's parts.
std::string hub_name_of_part(const ModelSpec& model, const std::string& part);

// These two take the name of a part.
inline bool is_classifier(const std::string& part) { return part.starts_with("head.classifier."); }
inline bool has_token_rows(const std::string& part) {
  return part == "embedding.tokens.weight" || part == "head.weight" || part == "head.bias";
}

// A file's name for a tensor, without what may differ between files: the model's prefix, and LayerNorm's
// old `gamma` and `beta`.
std::string canonical_hub_name(const Family& family, std::string name);

// Whether a tensor, by its canonical name, is a buffer or belongs to a head that Quaver does not train.
bool is_unused_hub_tensor(const Family& family, const std::string& name);

// Whether a tensor, by its canonical name or a checkpoint's, is in the head of any task of the model's
// family.
bool is_head_tensor(ModelSpec model, const std::string& name);

// [cols, rows] from [rows, cols].
std::vector<float> transposed(const std::vector<float>& values, int64_t rows);

}  // namespace quaver
