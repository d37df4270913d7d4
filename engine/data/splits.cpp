#include "engine/data/splits.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "engine/config/spelling.h"
#include "engine/config/yaml_tree.h"
#include "engine/data/file_formats.h"
#include "engine/data/globs.h"
#include "engine/io/json_value.h"
#include "engine/io/text.h"

namespace quaver::data {
namespace {

namespace fs = std::filesystem;
using config::YamlNode;
using SplitFiles = Paths Splits::*;
using Subsets = std::map<std::string, Splits>;

constexpr int64_t kMostDescriptionBytes = 16 << 20;

constexpr auto kSplitWords = std::to_array<std::pair<std::string_view, SplitFiles>>({
    {"train", &Splits::train},
    {"training", &Splits::train},
    {"validation", &Splits::validation},
    {"valid", &Splits::validation},
    {"val", &Splits::validation},
    {"dev", &Splits::validation},
    {"test", &Splits::test},
    {"testing", &Splits::test},
    {"eval", &Splits::test},
    {"evaluation", &Splits::test},
});

// By the first word that names one, or null.
SplitFiles split_of_name(const std::string& name) {
  constexpr std::string_view kGaps = "-._ 0123456789";
  const std::string lower = config::lower_case(name);
  for (std::size_t at = 0, end = 0; (at = lower.find_first_not_of(kGaps, end)) != std::string::npos;) {
    end = lower.find_first_of(kGaps, at);
    for (const auto& [word, split] : kSplitWords) {
      if (word == lower.substr(at, end - at)) return split;
    }
  }
  return nullptr;
}

// The folders above the first name of a split are the subset.
Subsets subsets_by_names(const fs::path& folder, const Paths& files) {
  Subsets subsets;
  bool is_all_named = true;
  for (const fs::path& file : files) {
    fs::path subset;
    SplitFiles split = nullptr;
    for (const fs::path& part : file.lexically_relative(folder)) {
      if ((split = split_of_name(part.string())) != nullptr) break;
      if (part != "data") subset /= part;
    }
    if (split != nullptr) (subsets[subset.empty() ? "default" : subset.string()].*split).push_back(file);
    is_all_named = is_all_named && split != nullptr;
  }
  // A book may have "train" in its title.
  const auto is_records = [](const fs::path& file) { return kind_of(file) == FileKind::records; };
  if (std::ranges::none_of(subsets, [&](const auto& subset) {
        const Paths& train = subset.second.train;
        return !train.empty() && (is_all_named || std::ranges::all_of(train, is_records));
      }))
    subsets.clear();
  return subsets;
}

const YamlNode& member_of(const YamlNode& map, std::string_view key) {
  static const YamlNode nothing;
  const auto found = std::ranges::find(map.children, key, &YamlNode::key);
  return found != map.children.end() ? *found : nothing;
}

// One value counts as a list of one.
std::vector<YamlNode> items_of(const YamlNode& node) {
  if (node.kind == YamlNode::Kind::null) return {};
  return node.kind == YamlNode::Kind::list ? node.children : std::vector{node};
}

// The `configs` of the YAML between the card's first two lines of ---. Its other keys may be very long.
YamlNode configs_of_card(const fs::path& card) {
  if (std::error_code ignored; !fs::is_regular_file(card, ignored)) return {};
  try {
    const std::string text = read_text(card, kMostDescriptionBytes);
    const std::size_t start = text.find("\nconfigs:");
    if (!text.starts_with("---") || start == std::string::npos || start > text.find("\n---")) return {};
    std::size_t end = start;
    do {
      end = text.find('\n', end + 1);
    } while (end != std::string::npos && text.compare(end, 4, "\n---") != 0 &&
             text.find_first_of("- #\n", end + 1) == end + 1);
    return member_of(config::parse_yaml(text.substr(start, end - start), card.string()), "configs");
  } catch (const InputError& error) {
    log::warn("the card is passed over, and splits go by the names of files: {}", error.what());
    return {};
  }
}

// A card is somebody else's, so it only chooses among `files`.
Paths listed_files(const fs::path& folder, const YamlNode& patterns, const Paths& files) {
  std::set<fs::path> listed;
  for (const YamlNode& pattern : items_of(patterns)) {
    const fs::path path = fs::path(pattern.text).lexically_normal();
    if (path.empty() || path.is_absolute() || *path.begin() == "..") continue;
    for (fs::path& file : matching_files(path.filename() == "**" ? folder / path / "*" : folder / path)) {
      if (std::ranges::binary_search(files, file)) listed.insert(std::move(file));
    }
  }
  return {listed.begin(), listed.end()};
}

Splits splits_of_config(const fs::path& root, const YamlNode& entry, const Paths& files) {
  const fs::path inner = fs::path(member_of(entry, "data_dir").text).lexically_normal();
  const bool is_inside = !inner.empty() && inner.is_relative() && inner != "." && *inner.begin() != "..";
  const fs::path folder = is_inside ? root / inner : root;
  const std::vector<YamlNode> items = items_of(member_of(entry, "data_files"));
  if (items.empty() || items[0].kind == YamlNode::Kind::scalar) {
    const YamlNode all{.kind = YamlNode::Kind::scalar, .text = "**"};
    const Paths listed = listed_files(folder, items.empty() ? all : member_of(entry, "data_files"), files);
    const Subsets named = items.empty() ? subsets_by_names(folder, listed) : Subsets();
    return named.size() == 1 ? named.begin()->second : Splits{.train = listed};
  }
  // Of "train" and "train_extra", the shorter name is the split.
  Splits splits;
  std::vector<std::pair<std::string, const YamlNode*>> named;
  for (const YamlNode& item : items)
    named.emplace_back(member_of(item, "split").text, &member_of(item, "path"));
  std::ranges::stable_sort(named, {}, [](const auto& item) { return item.first.size(); });
  for (const auto& [name, patterns] : named) {
    const SplitFiles split =
        split_of_name(name) != nullptr || items.size() > 1 ? split_of_name(name) : &Splits::train;
    if (split != nullptr && (splits.*split).empty()) splits.*split = listed_files(folder, *patterns, files);
  }
  return splits;
}

// Those of which some file has been downloaded.
Subsets subsets_by_card(const fs::path& folder, const Paths& files) {
  Subsets subsets;
  for (const YamlNode& entry : items_of(configs_of_card(folder / "README.md"))) {
    Splits splits = splits_of_config(folder, entry, files);
    const std::string& name = member_of(entry, "config_name").text;
    if (!splits.train.empty() || !splits.validation.empty() || !splits.test.empty())
      subsets[name.empty() ? "default" : name] = std::move(splits);
  }
  return subsets;
}

// The names that a state.json of `save_to_disk` lists, or nothing if `folder` has no such file.
std::optional<std::set<std::string>> saved_files(const fs::path& folder) {
  const fs::path state = folder / "state.json";
  if (std::error_code ignored; !fs::is_regular_file(state, ignored)) return std::nullopt;
  std::set<std::string> names;
  const JsonValue json = JsonValue::parse(read_text(state, kMostDescriptionBytes), state.string());
  if (!json.has("_data_files")) return std::nullopt;
  for (const JsonValue& file : json["_data_files"].elements()) {
    const std::string& name = file["filename"].string();
    if (std::error_code ignored; !fs::exists(folder / name, ignored)) file.fail(name + " is missing");
    names.insert(name);
  }
  return names;
}

}  // namespace

void remove_descriptions(Paths& files) {
  std::map<fs::path, std::optional<std::set<std::string>>> saved;
  std::erase_if(files, [&](const fs::path& file) {
    constexpr std::array kOwnFiles = {"dataset_dict.json", "dataset_info.json", "dataset_infos.json",
                                      "state.json"};
    if (std::ranges::count(kOwnFiles, file.filename().string()) > 0) return true;
    if (file.extension() != ".arrow") return false;
    const auto [entry, is_new] = saved.try_emplace(file.parent_path());
    if (is_new) entry->second = saved_files(file.parent_path());
    return entry->second && !entry->second->contains(file.filename());
  });
  // Among other Markdown files, a README is text like them.
  const auto is_card = [](const fs::path& file) {
    constexpr std::array kNames = {"readme", "license", "licence"};
    return std::ranges::count(kNames, config::lower_case(file.stem().string())) > 0;
  };
  if (std::ranges::any_of(
          files, [&](const fs::path& file) { return !is_card(file) && format_extension(file) != ".md"; }))
    std::erase_if(files, is_card);
}

Splits find_splits(const fs::path& folder, const Paths& files, const std::optional<std::string>& subset) {
  Subsets subsets = subsets_by_card(folder, files);
  if (subsets.empty()) subsets = subsets_by_names(folder, files);
  if (subsets.empty()) {
    Splits splits;
    for (const fs::path& file : files) {
      if (subset && *file.lexically_relative(folder).begin() == *subset) splits.train.push_back(file);
    }
    splits.is_subset = !splits.train.empty();
    return splits.is_subset ? splits : Splits{.train = files};
  }
  const auto chosen = subset && subsets.contains(*subset) ? subsets.find(*subset) : subsets.begin();
  if (chosen->first != subset && (subsets.size() > 1 || (subset && chosen->first != "default"))) {
    std::vector<std::string> names;
    for (const auto& [name, splits] : subsets) names.push_back(name);
    throw InputError("{}: data.subset must name one of the folder's subsets: {:.2000}", folder.string(),
                     config::join(names, ", "));
  }
  chosen->second.has_splits = true;
  chosen->second.is_subset = chosen->first == subset;
  return chosen->second;
}

}  // namespace quaver::data
