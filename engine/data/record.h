#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "engine/data/record_fields.h"
#include "engine/io/json_tree.h"

namespace quaver::data {

struct Message {
  static Message of(const std::string& role, std::string content);

  // Empty if it is null or absent, as in a call of a tool.
  std::string_view content() const;
  std::string_view reasoning() const;
  bool is_answer() const { return role == "assistant"; }

  std::string role;        // system, user, assistant or tool
  JsonTree members;        // as a chat template takes them: "role", "content" and whatever else the data has
  bool is_trained = true;  // if it is an answer
};

struct Chat {
  std::vector<Message> messages;
  // What a template gets besides: "tools", "documents" and the record's "chat_template_kwargs".
  JsonTree variables{JsonTree::Kind::object};
};

// One line of JSON Lines, or one row of a table.
struct Record {
  enum class Kind : std::uint8_t { text, pair, chat };

  Kind kind = Kind::text;
  std::string text;  // or the answer of a pair
  std::string prompt;
  Chat chat;
};

// Takes the fields of the first form that fits. A chat gets its `variables` only `for_template`.
Record read_record(RecordFields& fields, bool for_template);
// Our names of all that it may take.
std::vector<std::string> fields_of_records();

JsonTree take_chat_variables(RecordFields& fields);

}  // namespace quaver::data
