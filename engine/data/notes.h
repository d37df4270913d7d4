#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace quaver::data {

// What reading some files found that their user should hear of. The cache keeps it beside the tokens.
struct Notes {
  using Names = std::set<std::string, std::less<>>;

  // Keeps the first few dozen names.
  static void add_name(Names& names, std::string_view name);
  void add_bad_record(std::string message);
  // `other` comes later in the files.
  void merge(const Notes& other);

  // Logs the warnings. `name` is what they call the files.
  void warn(const std::string& name) const;
  // "fields used: text; ignored: url", or nothing if there were no records.
  std::string describe_fields() const;

  std::string to_json() const;
  // Throws InputError if `text` is not what to_json wrote.
  static Notes from_json(std::string_view text);

  Names used_fields, ignored_fields;
  Names lost_context;      // fields beside an example that it has no place for
  Names records_as_prose;  // text files that look like JSON
  std::vector<std::string> first_bad_records;
  std::int64_t records = 0;
  std::int64_t chats = 0;
  std::int64_t empty_records = 0;
  std::int64_t bad_records = 0;
  std::int64_t escaped_tokens = 0;  // control tokens in messages, which stayed text
  std::int64_t odd_weights = 0;     // of messages: neither 0 nor 1
  std::int64_t lost_reasoning = 0;  // answers whose reasoning the chat's layout leaves out
  std::int64_t lost_messages = 0;   // likewise their content
};

}  // namespace quaver::data
