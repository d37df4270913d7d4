#include "engine/config/spelling.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>

namespace quaver::config {
namespace {

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

template <typename Number>
std::optional<Number> parse_as(std::string_view text) {
  text = trim(text);
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  std::string digits;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const bool groups = text[i] == '_' && i > 0 && is_digit(text[i - 1]) && i + 1 < text.size();
    if (!groups) digits += text[i];
  }
  const char* end = digits.data() + digits.size();
  if (digits.starts_with("0x")) {
    unsigned long long whole = 0;
    const auto result = std::from_chars(digits.data() + 2, end, whole, 16);
    if (result.ec != std::errc{} || result.ptr != end) return std::nullopt;
    return static_cast<Number>(whole);
  }
  Number value = 0;
  const auto result = std::from_chars(digits.data(), end, value);
  if (result.ec != std::errc{} || result.ptr != end || !std::isfinite(value)) return std::nullopt;
  return value;
}

}  // namespace

std::optional<long double> parse_number(std::string_view text) { return parse_as<long double>(text); }
std::optional<double> parse_real(std::string_view text) { return parse_as<double>(text); }

std::optional<bool> parse_flag(std::string_view text) {
  const std::string word = lower_case(trim(text));
  if (word == "true" || word == "yes" || word == "y" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "n" || word == "off" || word == "0") return false;
  return std::nullopt;
}

std::string quote(std::string_view text) {
  std::string quoted = "\"";
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    if (letter == '\n') {
      quoted += "\\n";
    } else if (byte < 0x20 || byte == 0x7F) {
      quoted += fmt::format("\\x{:02X}", byte);
    } else {
      if (letter == '"' || letter == '\\') quoted += '\\';
      quoted += letter;
    }
  }
  return quoted + '"';
}

std::string excerpt(std::string_view text) {
  std::size_t length = 60;
  if (text.size() <= length) return quote(text);
  while (length > 0 && (static_cast<unsigned char>(text[length]) & 0xC0) == 0x80) --length;
  return quote(text.substr(0, length)) + "...";
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

std::string_view trim(std::string_view text) {
  const std::size_t first = text.find_first_not_of(" \t\n");
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(" \t\n") + 1 - first);
}

std::string join(const std::vector<std::string>& items, std::string_view separator) {
  std::string joined;
  for (const std::string& item : items) {
    if (&item != items.data()) joined += separator;
    joined += item;
  }
  return joined;
}

int edit_distance(std::string_view from, std::string_view to) {
  const std::size_t width = to.size() + 1;
  std::vector<int> table((from.size() + 1) * width);
  const auto cost = [&](std::size_t i, std::size_t j) -> int& { return table[i * width + j]; };
  for (std::size_t i = 0; i <= from.size(); ++i) {
    for (std::size_t j = 0; j <= to.size(); ++j) {
      if (i == 0 || j == 0) {
        cost(i, j) = static_cast<int>(i + j);
        continue;
      }
      cost(i, j) = std::min(
          {cost(i - 1, j) + 1, cost(i, j - 1) + 1, cost(i - 1, j - 1) + int{from[i - 1] != to[j - 1]}});
      if (i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1]) {
        cost(i, j) = std::min(cost(i, j), cost(i - 2, j - 2) + 1);
      }
    }
  }
  return table.back();
}

}  // namespace quaver::config
