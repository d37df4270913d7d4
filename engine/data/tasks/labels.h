#pragma once

#include <map>

#include "engine/config/config.h"
#include "engine/io/json_tree.h"

namespace quaver {

// `config` with model.labels filled in from its data, if its task has labels and none are given: the class
// names of the files, or else the labels that occur. Whole numbers are ids, and names are sorted.
Config with_labels(Config config);

namespace data {

// Our name of the field that has a record's label or tags.
const char* label_field(const ModelSpec& model);

// From the labels of one file to ids.
class LabelReader {
 public:
  LabelReader(const Config& config, const std::filesystem::path& file);

  // kNoTarget for what is marked as unlabelled. Throws an InputError with the cause alone.
  int32_t id_of(const JsonTree& label) const;
  // Differs between readers that may give other ids.
  uint64_t fingerprint() const;

 private:
  std::vector<std::string> labels_;
  std::map<std::string, int32_t> ids_;  // by how the file spells each
};

}  // namespace data
}  // namespace quaver
