#include "engine/data/file_list.h"

#include <algorithm>
#include <set>
#include <span>
#include <utility>

#include "core/error.h"
#include "core/units.h"
#include "engine/config/spelling.h"
#include "engine/data/file_formats.h"
#include "engine/data/globs.h"
#include "engine/data/record.h"
#include "engine/data/record_file.h"

namespace quaver::data {
namespace {

namespace fs = std::filesystem;

bool has_extension(const fs::path& path, std::initializer_list<std::string_view> extensions) {
  return std::ranges::count(extensions, format_extension(path)) > 0;
}

// Whether the first record is one that some task can learn from.
bool starts_with_record(const fs::path& path, const DataConfig& data) {
  DataConfig strict = data;
  strict.on_bad_record = OnBadRecord::error;
  std::vector<std::string> fields = fields_of_records();
  fields.insert(fields.end(), {"tokens", "chosen"});
  try {
    std::optional<RecordLines> lines = open_records(path, strict, fields)->next();
    if (!lines) return false;
    lines->text.resize(
        std::min(lines->text.find('\n', lines->text.find_first_not_of(" \t\n")), lines->text.size()));
    Notes unheard;
    visit_records(*lines, strict, unheard, [](RecordFields& record, int64_t /*number*/) {
      if (record.find("tokens") == nullptr && record.find("chosen") == nullptr) read_record(record, false);
    });
    return true;
  } catch (const InputError&) {
    return false;
  }
}

// Beside other data, a .json or .csv file is as likely to describe it.
void keep_data_files(Paths& files, const DataConfig& data) {
  const auto is_sure = [](const fs::path& file) {
    return has_extension(
        file, {".txt", ".md", ".jsonl", ".ndjson", ".parquet", ".arrow", ".feather", ".tok", ".bin", ".npy"});
  };
  const auto is_possible = [](const fs::path& file) {
    return has_extension(file, {".json", ".csv", ".tsv"});
  };
  std::erase_if(files, [&](const fs::path& file) { return !is_sure(file) && !is_possible(file); });
  remove_descriptions(files);
  const bool has_other_data = std::ranges::any_of(files, is_sure);
  std::erase_if(files, [&](const fs::path& file) {
    const bool is_doubted = has_other_data ? is_possible(file) : file.stem() == "metadata";
    return is_doubted && !starts_with_record(file, data);
  });
}

void choose_split(Splits splits, Use use, FileList& list) {
  list.is_subset = splits.is_subset;
  if (use == Use::validation && (!splits.validation.empty() || !splits.test.empty())) {
    list.split = splits.validation.empty() ? "test" : "validation";
    list.taken = std::move(splits.validation.empty() ? splits.test : splits.validation);
    return;
  }
  if (splits.train.empty())
    throw InputError("{}: the data set has no train split; name the files to read", list.entry.string());
  if (splits.has_splits) list.split = "train";
  list.taken = std::move(splits.train);
  if (use == Use::both) list.validation = std::move(splits.validation);
}

// A card alone is what remains of a data set whose files are in a form that cannot be read.
void refuse_lone_card(const FileList& list) {
  if (list.taken.size() != 1 || list.taken[0].filename() != "README.md" || list.left.empty()) return;
  throw InputError("{}: the folder has no text, records or token files, but README.md and {}",
                   list.entry.string(), name_files(list.left, list.entry));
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
  if (left.empty() && validation.empty() && taken.size() == 1 && taken[0] == entry) return {};
  std::string line = fmt::format("{}: took {}", entry.string(), describe_files(taken));
  if (!split.empty()) line += fmt::format(", its {} split", split);
  if (!validation.empty())
    line += fmt::format("; validates on {}, its validation split", describe_files(validation));
  if (!left.empty()) line += fmt::format("; left {}: {}", describe_files(left), name_files(left, entry));
  return line;
}

FileList list_files(const fs::path& entry, const DataConfig& data, Use use) {
  std::error_code ignored;
  const bool is_folder = fs::is_directory(entry, ignored);
  std::set<fs::path> all;
  for (fs::path& path : matching_files(is_folder ? entry / "**" / "*" : entry))
    all.insert(path.extension() == ".idx" ? path.replace_extension(".bin") : path);
  if (all.empty() && fs::exists(entry.string() + ".idx", ignored)) return {entry, {entry.string() + ".bin"}};
  if (all.empty() && !is_folder) {
    throw InputError("{}: {}", entry.string(),
                     is_glob(entry.filename()) ? "no file matches" : "there is no such file");
  }

  FileList list{entry, {all.begin(), all.end()}};
  if (is_folder) {
    keep_data_files(list.taken, data);
    if (list.taken.empty()) {
      throw InputError("{}: the folder has no text, records or token files{}", entry.string(),
                       all.empty() ? "" : ", but " + name_files({all.begin(), all.end()}, entry));
    }
    choose_split(find_splits(entry, list.taken, data.subset), use, list);
  } else if (all.size() > 1) {
    remove_descriptions(list.taken);
    if (list.taken.empty()) list.taken = {all.begin(), all.end()};
  }
  for (const Paths* used : {&list.taken, &list.validation}) {
    for (const fs::path& file : *used) all.erase(file);
  }
  list.left = {all.begin(), all.end()};
  if (is_folder) refuse_lone_card(list);
  return list;
}

}  // namespace quaver::data
