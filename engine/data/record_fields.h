#pragma once

#include <string>
#include <string_view>

#include "engine/config/config.h"
#include "engine/data/notes.h"
#include "engine/io/json_tree.h"

// Each InputError from here has the cause alone: the caller knows the file and the line.
namespace quaver::data {

// The member called `name` in any letter case. One that is null counts as absent.
JsonTree* find_field(JsonTree& object, std::string_view name);

// Moves the text out. Throws InputError if `value` is null or no string.
std::string take_string(JsonTree* value, std::string_view name);

// Tables and logs hold lists and objects as JSON text. This replaces such a string by what it holds.
void unpack_json(JsonTree& value);

// The file's name for the field that we call `ours`.
std::string_view their_name(const FieldNames& names, std::string_view ours);

// The fields of one record. What is taken out counts as used, and what stays as ignored.
class RecordFields {
 public:
  // `line` is one JSON object.
  RecordFields(std::string_view line, const FieldNames& names, Notes& notes);

  const FieldNames& names() const { return names_; }
  Notes& notes() const { return notes_; }

  // By the file's name.
  JsonTree* find_theirs(std::string_view name) { return find_field(object_, name); }
  // By our name, which data.fields may replace.
  JsonTree* find(std::string_view ours) { return find_theirs(their_name(names_, ours)); }
  // The same, but a missing field is an InputError that lists those present.
  JsonTree* require(std::string_view ours);

  JsonTree take(JsonTree* field);
  JsonTree take(std::string_view ours) { return take(require(ours)); }
  std::string take_text(JsonTree* field);

  // For an error: the fields present, and a value for data.fields if their names suggest one for `wanted`.
  std::string advice(std::initializer_list<std::string_view> wanted);
  void note_ignored();

 private:
  JsonTree object_;
  const FieldNames& names_;
  Notes& notes_;
};

}  // namespace quaver::data
