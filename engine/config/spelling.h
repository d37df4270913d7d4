#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Single values as people type them, and as a resolved config writes them.
namespace quaver::config {

// 12, +12, 10_000, 0x10, 0.5, .5, 1e-4, 3E9. A long double holds every 64-bit integer exactly.
std::optional<long double> parse_number(std::string_view text);
// The same spellings, rounded once to the nearest double.
std::optional<double> parse_real(std::string_view text);
// true, yes, on, 1 and their opposites, in any letter case.
std::optional<bool> parse_flag(std::string_view text);

// A double-quoted YAML scalar.
std::string quote(std::string_view text);
// The same for a message: long text is cut.
std::string excerpt(std::string_view text);

std::string lower_case(std::string_view text);
std::string_view trim(std::string_view text);
std::string join(const std::vector<std::string>& items, std::string_view separator);

// The insertions, deletions, replacements and swaps that turn one into the other.
int edit_distance(std::string_view from, std::string_view to);

}  // namespace quaver::config
