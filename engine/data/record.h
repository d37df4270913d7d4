#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace quaver::data {

constexpr std::int64_t kMostLineBytes = 64 << 20;

struct Message {
  std::string role;  // system, user, assistant or tool
  std::string content;
};

// One line of JSON Lines.
struct Record {
  enum class Kind : std::uint8_t { text, pair, chat };

  Kind kind = Kind::text;
  std::string text;  // or the answer of a pair
  std::string prompt;
  std::vector<Message> messages;
};

// Throws an InputError that has the cause alone; the caller knows the file and the line.
Record parse_record(std::string_view line);

}  // namespace quaver::data
