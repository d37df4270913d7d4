#pragma once

#include <span>

#include "engine/families/hub_keys.h"

namespace quaver {

// A module of ours, and what `transformers` calls it. Modules that follow each other under one name are one
// tensor there.
struct HubModule {
  enum Layout : uint8_t {
    plain,
    transposed,  // the weight is [inputs, outputs]
    by_head,     // q, k and v take turns, a head at a time
    every_name,  // only the first name is read there, but each must be in the file
  };

  // # stands for the layer's number. A name that ends in .bias is that tensor's alone, and so are its others.
  std::string ours;
  std::vector<std::string> theirs;  // the usual name, then those that are tied to it
  Layout layout = plain;
};

using HubModules = std::vector<HubModule>;

// All that is particular to one family of models.
struct Family {
  struct Version {
    std::string name;
    void (*change)(ModelSpec&);
  };

  std::string name;
  ModelSpec defaults;             // its task, norms, positions, activation, biases and tying
  std::vector<Version> versions;  // the last is the default

  // How Hugging Face's files describe it.
  std::string hub_type;
  std::string multimodal_type;  // a larger model that has this one in its text_config
  std::string architecture;
  std::string exported_as;         // a family that computes the same, if `transformers` lacks this one
  bool imposes_tokenizer = false;  // see splits_as_qwen2
  bool wants_fp16 = false;         // its published models lose much in BF16
  HubKeys hub_keys;                // read in this order
  HubModules (*hub_modules)(const ModelSpec&) = nullptr;
  std::vector<std::string> prefixes;  // what a file may or may not put before a name, in this order
  // Modules that masked training has no use for, and that go on to its exports as they are.
  std::vector<std::string> carried;
  std::vector<std::string> unused;  // shell patterns for buffers and the like, with no prefix
};

// "Bert", for "BertForMaskedLM".
std::string class_stem(const Family& family);

// The first is the default.
std::span<const Family> all_families();
const Family& family_named(std::string_view name);
inline const Family& family_of(const ModelSpec& model) { return family_named(model.family); }

// A model of the family with its usual sizes.
ModelSpec family_defaults(std::string_view name);

// "family a, b or c": those whose task is among `tasks`.
std::string describe_families(std::initializer_list<Task> tasks);

// The usual width of an MLP.
int64_t default_ffn(const ModelSpec& model);

}  // namespace quaver
