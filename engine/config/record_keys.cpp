#include "engine/config/record_keys.h"

#include <fmt/format.h>

#include <array>
#include <utility>

#include "engine/config/given.h"
#include "engine/config/spelling.h"

namespace quaver::config {
namespace {

constexpr auto kFieldKeys = std::to_array<std::pair<const char*, const char*>>({
    {"data.fields.text", "The field or column that holds plain text, or the text to classify."},
    {"data.fields.prompt", "The one that holds prompts."},
    {"data.fields.completion", "The one that holds their answers."},
    {"data.fields.messages", "The one that holds a chat."},
    {"data.fields.system", "The one that holds a system text beside an example."},
    {"data.fields.history", "The one that holds the turns before an example."},
    {"data.fields.tools", "The one that holds the tools of a chat."},
    {"data.fields.text_pair", "The one that holds a second text to classify with the first."},
    {"data.fields.label", "The one that holds its class."},
    {"data.fields.tokens", "The one that holds the words to tag."},
    {"data.fields.tags", "The one that holds their tags."},
    {"data.fields.chosen", "The one that holds the preferred answer."},
    {"data.fields.rejected", "The one that holds the other answer."},
});

Field field_name(FieldNames& names, const std::string& ours) {
  return {"a name", [&names, ours](const Setting& setting) { names[ours] = setting.scalar("a name"); },
          [&names, ours] { return names.contains(ours) ? quote(names.at(ours)) : "null"; }};
}

// A layout's name, or a template's file.
Field chat_format(DataConfig& data) {
  using enum ChatFormat;
  const Field named = choice(
      data.chat_format,
      {{"auto", automatic}, {"chatml", chatml}, {"llama3", llama3}, {"llama2", llama2}, {"plain", plain}});
  const std::string expected = "auto, chatml, llama3, llama2, plain or a .jinja file";
  const auto read = [&data, named, expected](const Setting& setting) {
    const std::string& item = setting.scalar(expected);
    if (item.find_first_of("./") == std::string::npos) return named.read(setting);
    data.chat_template = setting.resolve(item);
  };
  return {expected, read, [&data, named] {
            return data.chat_template ? quote(data.chat_template->string()) : named.write();
          }};
}

Field date_or_auto(std::optional<std::string>& date) {
  const Field any = text_or("auto", date);
  const std::string expected = "auto, or a day such as 2026-01-31";
  const auto read = [&date, any, expected](const Setting& setting) {
    any.read(setting);
    if (date && !parse_date(*date))
      setting.fail(fmt::format("expected {}, found {}", expected, excerpt(*date)));
  };
  return {expected, read, any.write};
}

}  // namespace

void add_record_keys(Schema& schema, DataConfig& data) {
  using enum SpecialTokenUse;
  for (const auto& [key, help] : kFieldKeys) {
    const std::string name = key;
    add(schema, key, field_name(data.fields, name.substr(name.rfind('.') + 1)), help);
  }
  add(schema, "data.subset", text_or("null", data.subset),
      "Which subset to read of a data set's folder that has several.");
  add(schema, "data.on_bad_record",
      choice(data.on_bad_record, {{"error", OnBadRecord::error}, {"skip", OnBadRecord::skip}}),
      "`skip` leaves bad records out, counts them and names the first few.");
  add(schema, "data.special_tokens",
      choice(data.special_tokens, {{"auto", automatic}, {"text", SpecialTokenUse::text}, {"parse", parse}}),
      "Whether a special token that the data spells is that token; `auto` parses, except inside messages.");
  add(schema, "data.chat_format", chat_format(data),
      "How `messages` are laid out; `auto` is the model's own template, or else goes by its special tokens.");
  add(schema, "data.chat_date", date_or_auto(data.chat_date),
      "The date for a chat template that prints one; `auto` is the day on which the run began.");
}

std::optional<std::time_t> parse_date(const std::string& text) {
  std::tm fields{};
  const char* end = strptime(text.c_str(), "%Y-%m-%d", &fields);
  if (end != text.c_str() + text.size()) return std::nullopt;
  const int day = fields.tm_mday;
  const std::time_t time = timegm(&fields);
  return fields.tm_mday == day ? std::optional(time) : std::nullopt;
}

DataConfig record_settings(const std::vector<std::string>& overrides) {
  DataConfig data;
  Schema schema;
  add_record_keys(schema, data);
  std::vector<Layer> layers;
  for (const std::string& assignment : overrides) layers.push_back(parse_override(assignment));
  const Given given(layers, schema, {});
  for (const Key& key : schema) {
    if (const Setting* setting = given.find(key.name)) key.field.read(*setting);
  }
  return data;
}

}  // namespace quaver::config
