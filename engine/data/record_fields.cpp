#include "engine/data/record_fields.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/error.h"
#include "engine/config/spelling.h"
#include "engine/io/text.h"

namespace quaver::data {
namespace {

// Ours, and what data sets often call it.
constexpr auto kUsualNames = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"messages", "conversation"},
    {"messages", "chat"},
    {"prompt", "question"},
    {"prompt", "problem"},
    {"prompt", "instruction"},
    {"prompt", "query"},
    {"completion", "answer"},
    {"completion", "solution"},
    {"completion", "response"},
    {"text", "content"},
    {"text", "sentence"},
    {"label", "labels"},
    {"tokens", "words"},
    {"tags", "ner_tags"},
    {"tags", "pos_tags"},
});

JsonTree parse_object(std::string_view line) {
  // Files that were joined end to end keep their byte order marks.
  if (constexpr std::string_view kMark = "\uFEFF"; line.starts_with(kMark)) line.remove_prefix(kMark.size());
  if (line.find(TextReader::kBadCharacter) != std::string_view::npos)
    throw InputError("it has bytes that are not UTF-8 text");
  const std::string_view trimmed = config::trim(line);
  if (trimmed.starts_with('[') || trimmed == "{") {
    throw InputError("JSON Lines has one whole object a line; `jq -c` converts other JSON");
  }
  if (trimmed.starts_with("```") || trimmed.starts_with('#') || trimmed.starts_with("//")) {
    throw InputError("JSON Lines has no comments or Markdown code fences; remove the line");
  }
  return parse_json_tree(line);
}

}  // namespace

JsonTree* find_field(JsonTree& object, std::string_view name) {
  JsonTree* found = nullptr;
  for (JsonTree& entry : object.children) {
    if (entry.is_null() || entry.key.size() != name.size()) continue;
    if (entry.key == name) return &entry;
    const auto lower = [](char letter) {
      return letter >= 'A' && letter <= 'Z' ? letter + ('a' - 'A') : letter;
    };
    if (std::ranges::equal(entry.key, name, {}, lower, lower)) found = &entry;
  }
  return found;
}

std::string take_string(JsonTree* value, std::string_view name) {
  if (value == nullptr) throw InputError("\"{}\" is missing or null", name);
  if (!value->is_string()) throw InputError("\"{}\" must be a string, found {}", name, value->type_name());
  return std::move(value->text);
}

void unpack_json(JsonTree& value) {
  if (!value.is_string() || config::trim(value.text).find_first_of("[{") != 0) return;
  try {
    JsonTree unpacked = parse_json_tree(value.text);
    unpacked.key = std::move(value.key);
    value = std::move(unpacked);
  } catch (const InputError& error) {
    throw InputError("the text in {}: {}", config::excerpt(value.key), error.what());
  }
}

std::string_view their_name(const FieldNames& names, std::string_view ours) {
  const auto found = names.find(ours);
  return found != names.end() ? std::string_view(found->second) : ours;
}

RecordFields::RecordFields(std::string_view line, const FieldNames& names, Notes& notes)
    : object_(parse_object(line)), names_(names), notes_(notes) {}

JsonTree* RecordFields::require(std::string_view ours) {
  if (JsonTree* field = find(ours)) return field;
  throw InputError("there is no field {} for data.fields.{}; {}", config::excerpt(their_name(names_, ours)),
                   ours, advice({ours}));
}

JsonTree RecordFields::take(JsonTree* field) {
  Notes::add_name(notes_.used_fields, field->key);
  JsonTree value = std::exchange(*field, {});
  field->key = value.key;
  field->text = "taken";
  return value;
}

std::string RecordFields::take_text(JsonTree* field) {
  JsonTree value = take(field);
  return take_string(&value, value.key);
}

std::string RecordFields::advice(std::initializer_list<std::string_view> wanted) {
  constexpr std::size_t kMostListed = 24;
  std::vector<std::string> keys;
  for (const JsonTree& field : object_.children)
    keys.push_back(config::excerpt(field.key) + (field.is_null() && field.text.empty() ? " (null)" : ""));
  std::ranges::sort(keys);
  if (keys.size() > kMostListed) {
    keys.resize(kMostListed);
    keys.emplace_back("...");
  }
  const std::string found = "found " + (keys.empty() ? "no keys" : config::join(keys, ", "));

  std::vector<std::string> mapping;
  std::string_view last;
  for (const auto& [ours, theirs] : kUsualNames) {
    const JsonTree* field = find_theirs(theirs);
    if (field == nullptr || ours == last || std::ranges::count(wanted, ours) == 0) continue;
    if (ours == "text" && !mapping.empty()) continue;
    last = ours;
    mapping.push_back(fmt::format("{}: {}", ours, field->key));
  }
  if (mapping.empty()) return found + ". data.fields names other fields";
  return fmt::format("{}. Try data.fields: {{{}}}", found, config::join(mapping, ", "));
}

void RecordFields::note_ignored() {
  for (const JsonTree& field : object_.children) {
    if (!field.is_null()) Notes::add_name(notes_.ignored_fields, field.key);
  }
}

}  // namespace quaver::data
