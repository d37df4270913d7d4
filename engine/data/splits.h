#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

// The folder of a data set, as the Hugging Face hub or `save_to_disk` leaves it.
namespace quaver::data {

using Paths = std::vector<std::filesystem::path>;

struct Splits {
  Paths train, validation, test;
  bool has_splits = false;  // if not, `train` has all the files
  bool is_subset = false;
};

// Removes the card, the library's own files, and Arrow files that a state.json does not list.
void remove_descriptions(Paths& files);

// Sorts the data `files` of `folder` by its card, or else by their names. Several subsets are an InputError
// unless `subset` names one.
Splits find_splits(const std::filesystem::path& folder, const Paths& files,
                   const std::optional<std::string>& subset);

}  // namespace quaver::data
