#pragma once

#include <map>

#include "engine/hub/model_folder.h"
#include "engine/hub/peft.h"
#include "engine/storage/tensor_files.h"

namespace quaver {

// Where a new run's model differs from the one that it starts with.
struct NewParts {
  // It has another task or other labels. Its classifier is new, and so is any layer before that one that the
  // folder lacks.
  bool head = false;
  int64_t stored_vocab = 0;  // 0 is the model's
  // The rows of tokens [first_token, last_token) start as the mean of those before them.
  int64_t first_token = 0;
  int64_t last_token = 0;
};

// The tensors of Family::carried that a Hugging Face folder has, as a safetensors file; empty if it has none.
std::string carried_weights(const ModelFolder& folder, const Family& family);

// The weights in a Hugging Face folder or a checkpoint, by the names of a model's parts. The files are
// mapped, and only the tensor being read is in memory.
class StoredWeights {
 public:
  // Throws InputError for a tensor that is missing, unknown, or of another shape than `model` has.
  StoredWeights(const ModelFolder& folder, ModelSpec model, const NewParts& fresh = {});

  bool contains(const Part& part) const {
    return places_.contains(part.name) || adapter_.matrices.contains(part.name);
  }
  // [part.size, cols]. Throws InputError if a value is not finite.
  std::vector<float> read(const Part& part) const;
  // Fills the masters of `parameters`, which are that model's or this rank's pieces of them. What the
  // folder lacks stays as it is: LoRA pairs, and the layers that `new_modules` names.
  void load_into(Device& device, const ParameterStore& parameters) const;

  const std::vector<std::string>& new_modules() const { return new_modules_; }

  // From now on, `read` gives each weight with its pair folded in.
  void merge(const LoraSpec& lora) { merged_ = lora; }
  // And this part, if there is one, multiplied by `factor`.
  void rescale(const std::string& part, float factor) { factors_[part] = factor; }

  // A type that holds every tensor exactly.
  DType dtype() const { return dtype_.value_or(DType::f32); }

 private:
  struct Entry {
    std::shared_ptr<const TensorFiles> files;
    std::string name;  // in those
  };
  struct Place {
    Entry entry;
    FileTensor tensor;
    Part part;
  };
  using Entries = std::map<std::string, Entry>;  // by canonical name

  Entries list_entries(const ModelFolder& folder) const;
  // Takes the tensor's entries out of `entries`. `may_be_new` is for a new head of labels.
  void place(const FileTensor& tensor, Entries& entries, const ModelFolder& folder, bool may_be_new);
  void check_all_placed(const Entries& left, const ModelSpec& model) const;

  // Rows and columns of a part.
  std::vector<float> read_block(const std::string& part, Block block) const;
  // A part that has a row for each token, with the added tokens' rows.
  std::vector<float> read_grown(const Part& part, int64_t cols) const;

  const Family* family_;
  NewParts fresh_;
  std::vector<std::string> new_modules_;
  std::map<std::string, Place> places_;
  PeftAdapter adapter_;
  LoraSpec merged_;
  std::map<std::string, float> factors_;
  std::optional<DType> dtype_;
};

}  // namespace quaver
