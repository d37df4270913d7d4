#include "engine/data/globs.h"

#include <fnmatch.h>

#include <algorithm>
#include <set>
#include <utility>

#include "core/error.h"

namespace quaver::data {
namespace {

namespace fs = std::filesystem;

fs::file_status status_of(const fs::path& path) {
  std::error_code ignored;
  return fs::status(path, ignored);
}

// The entries of `folder` whose names match. Like a shell, it leaves out hidden ones.
std::vector<fs::path> matches_in(const fs::path& folder, const char* pattern) {
  std::vector<fs::path> matches;
  const fs::path place = folder.empty() ? "." : folder;
  if (!fs::is_directory(status_of(place))) return matches;
  std::error_code error;
  for (fs::directory_iterator entry(place, error); !error && entry != end(entry); entry.increment(error)) {
    const fs::path name = entry->path().filename();
    if (fnmatch(pattern, name.c_str(), FNM_PERIOD) == 0) matches.push_back(folder / name);
  }
  if (error) throw InputError("{}: {}", place.string(), error.message());
  return matches;
}

void add_with_subfolders(const fs::path& folder, std::vector<fs::path>& folders) {
  folders.push_back(folder);
  for (const fs::path& child : matches_in(folder, "*")) {
    std::error_code ignored;
    if (fs::is_directory(fs::symlink_status(child, ignored))) add_with_subfolders(child, folders);
  }
}

// A part that exists as it is written is not a pattern, so a folder may be named "run [2]".
std::vector<fs::path> expand(const fs::path& pattern) {
  std::vector<fs::path> found{fs::path()};
  for (const fs::path& part : pattern) {
    std::vector<fs::path> next;
    for (const fs::path& folder : found) {
      if (fs::exists(status_of(folder / part))) {
        next.push_back(folder / part);
      } else if (part == "**") {
        add_with_subfolders(folder, next);
      } else if (is_glob(part)) {
        for (fs::path& match : matches_in(folder, part.c_str())) next.push_back(std::move(match));
      }
    }
    std::ranges::sort(next);
    found.assign(next.begin(), std::unique(next.begin(), next.end()));
  }
  return found;
}

}  // namespace

bool is_glob(const fs::path& path) { return path.string().find_first_of("*?[") != std::string::npos; }

std::vector<fs::path> matching_files(const fs::path& pattern) {
  std::set<fs::path> files;
  for (fs::path& path : expand(pattern)) {
    if (!fs::is_directory(status_of(path))) files.insert(std::move(path));
  }
  return {files.begin(), files.end()};
}

}  // namespace quaver::data
