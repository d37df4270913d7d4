#pragma once

#include <functional>

#include "layers/models/model_spec.h"
#include "params/store.h"

// What Hugging Face files call a model's tensors, and how they lay them out.
namespace quaver {

// One tensor of a file: one or more of a parameter's parts, one below the other.
struct FileTensor {
  std::vector<std::string> names;  // the usual one, then those of the tensors that are tied to it
  std::vector<Part> parts;
  int64_t cols = 0;         // 0 for a vector
  bool transposed = false;  // GPT-2's [inputs, outputs]

  int64_t rows() const;
  std::vector<int64_t> shape() const;
  // The values as the file has them, from those of each part.
  std::vector<float> gather(const std::function<std::vector<float>(const Part&)>& values_of_part) const;
};

// Every tensor of a model that `transformers` has, which leaves out its adapters.
std::vector<FileTensor> hub_tensors(const ModelSpec& model);

// A file's name for a tensor, without what may differ between files: the model's prefix, and LayerNorm's
// old `gamma` and `beta`.
std::string canonical_hub_name(std::string name);

// Whether a tensor, by its canonical name, is a buffer or belongs to a head that Quaver does not train.
bool is_unused_hub_tensor(const std::string& name);

// [cols, rows] from [rows, cols].
std::vector<float> transposed(const std::vector<float>& values, int64_t rows);

}  // namespace quaver
