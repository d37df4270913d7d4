#pragma once

#include <map>

#include "engine/hub/model_folder.h"
#include "engine/hub/peft.h"
#include "engine/storage/tensor_files.h"

namespace quaver {

// The weights in a Hugging Face folder or a checkpoint, by the names of a model's parts. The files are
// mapped, and only the tensor being read is in memory.
class StoredWeights {
 public:
  // Throws InputError for a tensor that is missing, unknown, or of another shape than `model` has.
  StoredWeights(const ModelFolder& folder, ModelSpec model);

  bool contains(const Part& part) const {
    return places_.contains(part.name) || adapter_.matrices.contains(part.name);
  }
  // [part.size, cols]. Throws InputError if a value is not finite.
  std::vector<float> read(const Part& part) const;
  // Fills the masters of `parameters`, which are that model's or this rank's pieces of them. LoRA pairs that
  // the folder lacks stay as they are.
  void load_into(Device& device, const ParameterStore& parameters) const;

  // From now on, `read` gives each weight with its pair folded in.
  void merge(const LoraSpec& lora) { merged_ = lora; }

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
  // Takes the tensor's entries out of `entries`.
  void place(const FileTensor& tensor, Entries& entries, const ModelFolder& folder);

  // Rows and columns of a part.
  std::vector<float> read_block(const std::string& part, Block block) const;

  const Family* family_;
  std::map<std::string, Place> places_;
  PeftAdapter adapter_;
  LoraSpec merged_;
  std::optional<DType> dtype_;
};

}  // namespace quaver
