#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "engine/config/config.h"
#include "engine/data/splits.h"

namespace quaver::data {

// The files that an entry of a config stands for, sorted by name, and those that it passes over.
struct FileList {
  // "web: took 2 files (1.50 GiB); left 1 file (512 B): README.md". Nothing for an entry that is one file.
  std::string describe() const;

  std::filesystem::path entry;
  Paths taken, left;
  Paths validation;        // the split of that name, for Use::both
  std::string split;       // which one `taken` is, if the entry is a folder that has splits
  bool is_subset = false;  // whether data.subset chose the files
};

enum class Use : uint8_t { training, validation, both };

// `entry` is a file, a Megatron-LM prefix, a folder, or a glob, in which ** is any run of folders. No file at
// all is an InputError.
FileList list_files(const std::filesystem::path& entry, const DataConfig& data = {}, Use use = Use::training);

// "2 files (1.50 GiB)"
std::string describe_files(const std::vector<std::filesystem::path>& files);
// The first few, relative to `folder` if they lie in it.
std::string name_files(const std::vector<std::filesystem::path>& files,
                       const std::filesystem::path& folder = {});

}  // namespace quaver::data
