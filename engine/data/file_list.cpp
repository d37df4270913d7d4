#include "engine/data/file_list.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <set>
#include <span>

#include "core/error.h"
#include "core/units.h"
#include "engine/config/spelling.h"

namespace quaver::data {
namespace {

namespace fs = std::filesystem;

bool is_glob(const fs::path& path) { return path.string().find_first_of("*?[") != std::string::npos; }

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
    found = std::move(next);
  }
  return found;
}

bool has_data_extension(const fs::path& path) {
  constexpr std::array kExtensions = {".txt", ".md", ".jsonl", ".ndjson", ".tok", ".bin", ".npy"};
  const std::string extension = config::lower_case(path.extension().string());
  return std::find(kExtensions.begin(), kExtensions.end(), extension) != kExtensions.end();
}

}  // namespace

std::string describe_files(const std::vector<fs::path>& files) {
  int64_t bytes = 0;
  for (const fs::path& file : files) {
    std::error_code error;
    if (const auto size = fs::file_size(file, error); !error) bytes += static_cast<int64_t>(size);
  }
  return fmt::format("{} file{} ({})", files.size(), files.size() == 1 ? "" : "s", format_bytes(bytes));
}

std::string name_files(const std::vector<fs::path>& files, const fs::path& folder) {
  constexpr std::size_t kMostNamed = 4;
  std::vector<std::string> names;
  for (const fs::path& file : std::span(files).first(std::min(files.size(), kMostNamed))) {
    const fs::path inside = folder.empty() ? file : file.lexically_relative(folder);
    names.push_back(inside.empty() || *inside.begin() == ".." ? file : inside);
  }
  if (files.size() > kMostNamed) names.emplace_back("...");
  return config::join(names, ", ");
}

std::string FileList::describe() const {
  if (left.empty() && taken.size() == 1 && taken[0] == entry) return {};
  std::string line = fmt::format("{}: took {}", entry.string(), describe_files(taken));
  if (!left.empty()) line += fmt::format("; left {}: {}", describe_files(left), name_files(left, entry));
  return line;
}

FileList list_files(const fs::path& entry) {
  std::set<fs::path> taken, left;
  const bool is_folder = fs::is_directory(status_of(entry));
  for (fs::path& path : expand(is_folder ? entry / "**" / "*" : entry)) {
    if (fs::is_directory(status_of(path))) continue;
    if (path.extension() == ".idx") path.replace_extension(".bin");
    (is_folder && !has_data_extension(path) ? left : taken).insert(path);
  }
  if (!taken.empty()) return {entry, {taken.begin(), taken.end()}, {left.begin(), left.end()}};
  if (is_folder) throw InputError("{}: the folder has no text, JSON Lines or token files", entry.string());
  if (fs::exists(status_of(entry.string() + ".idx"))) return {entry, {entry.string() + ".bin"}};
  throw InputError("{}: {}", entry.string(),
                   is_glob(entry.filename()) ? "no file matches" : "there is no such file");
}

}  // namespace quaver::data
