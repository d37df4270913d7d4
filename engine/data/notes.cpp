#include "engine/data/notes.h"

#include <array>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "engine/config/spelling.h"
#include "engine/io/json.h"

namespace quaver::data {
namespace {

constexpr std::size_t kMostNames = 40;
constexpr std::size_t kMostNamedRecords = 3;

constexpr auto kCounts = std::to_array<std::pair<const char*, int64_t Notes::*>>({
    {"records", &Notes::records},
    {"chats", &Notes::chats},
    {"empty_records", &Notes::empty_records},
    {"bad_records", &Notes::bad_records},
    {"escaped_tokens", &Notes::escaped_tokens},
    {"odd_weights", &Notes::odd_weights},
    {"lost_reasoning", &Notes::lost_reasoning},
    {"lost_messages", &Notes::lost_messages},
});
constexpr auto kNameSets = std::to_array<std::pair<const char*, Notes::Names Notes::*>>({
    {"used_fields", &Notes::used_fields},
    {"ignored_fields", &Notes::ignored_fields},
    {"lost_context", &Notes::lost_context},
    {"records_as_prose", &Notes::records_as_prose},
});

std::string listed(const Notes::Names& names) {
  std::vector<std::string> items;
  for (const std::string& name : names) items.push_back(config::excerpt(name));
  if (names.size() == kMostNames) items.emplace_back("...");
  return items.empty() ? "none" : config::join(items, ", ");
}

}  // namespace

void Notes::add_name(Names& names, std::string_view name) {
  if (names.size() < kMostNames && !names.contains(name)) names.emplace(name);
}

void Notes::add_bad_record(std::string message) {
  ++bad_records;
  if (first_bad_records.size() < kMostNamedRecords) first_bad_records.push_back(std::move(message));
}

void Notes::merge(const Notes& other) {
  for (const auto& [key, count] : kCounts) this->*count += other.*count;
  for (const auto& [key, names] : kNameSets) {
    for (const std::string& name : other.*names) add_name(this->*names, name);
  }
  for (const std::string& message : other.first_bad_records) {
    if (first_bad_records.size() < kMostNamedRecords) first_bad_records.push_back(message);
  }
}

void Notes::warn(const std::string& name) const {
  for (const std::string& file : records_as_prose) {
    log::warn(
        "{}: this looks like JSON records, but by its name it is plain text, and is trained with its braces "
        "and keys. To read the records, give it or a link to it a name that ends in .jsonl",
        file);
  }
  if (bad_records > 0) {
    log::warn("{}: skipped {} of {} records, which are bad:\n  {}{}", name, bad_records,
              bad_records + records, config::join(first_bad_records, "\n  "),
              bad_records > std::ssize(first_bad_records) ? "\n  ..." : "");
  }
  if (!lost_context.empty()) {
    log::warn("{}: {} cannot be laid out with the examples, which are trained without", name,
              listed(lost_context));
  }
  const auto count = [&](int64_t number, std::string_view what) {
    if (number > 0) log::warn("{}: {} {}", name, number, what);
  };
  count(escaped_tokens,
        "special tokens that are spelled inside messages stay plain text; data.special_tokens: parse makes "
        "them tokens");
  count(odd_weights, "answers have a weight that is neither 0 nor 1, and are trained as if it were 1");
  count(lost_reasoning, "answers have reasoning that the chat's layout leaves out, so it is not trained");
  count(lost_messages, "messages or calls of tools are left out by the chat template");
}

std::string Notes::describe_fields() const {
  if (records == 0) return {};
  return fmt::format("fields used: {}; ignored: {}", listed(used_fields), listed(ignored_fields));
}

std::string Notes::to_json() const {
  Json json = {{"first_bad_records", first_bad_records}};
  for (const auto& [key, count] : kCounts) json[key] = this->*count;
  for (const auto& [key, names] : kNameSets) json[key] = this->*names;
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Notes Notes::from_json(std::string_view text) {
  const Json json = parse_json_object(text, "notes");
  Notes notes;
  try {
    json.at("first_bad_records").get_to(notes.first_bad_records);
    for (const auto& [key, count] : kCounts) json.at(key).get_to(notes.*count);
    for (const auto& [key, names] : kNameSets) json.at(key).get_to(notes.*names);
  } catch (const Json::exception& error) {
    throw InputError("notes: {}", error.what());
  }
  return notes;
}

}  // namespace quaver::data
