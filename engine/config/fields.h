#pragma once

#include <array>
#include <functional>
#include <optional>
#include <utility>

#include "core/portable.h"
#include "engine/config/settings.h"

// The kinds of value that a key can have. Each function binds one to a variable, which must outlive it.
namespace quaver::config {

struct Field {
  std::string expected;  // "a whole number from 1 to 8192"
  std::function<void(const Setting&)> read;
  std::function<std::string()> write;  // YAML that reads back the same; absent for a shorthand
  bool takes_rows = false;             // a list of lists
};

// The values that a real number may take.
struct Interval {
  double least = 0;
  double most = 1e30;
  bool excludes_least = false;
  bool excludes_most = false;
};
constexpr Interval kNotNegative{};
constexpr Interval kPositive{.least = 0, .excludes_least = true};
constexpr Interval kZeroToOne{.least = 0, .most = 1};
constexpr Interval kBelowOne{.least = 0, .most = 1, .excludes_most = true};

// A limit that only keeps products of counts within 64 bits.
constexpr int64_t kAnyCount = 1'000'000'000'000;

Field whole(int64_t& value, int64_t least, int64_t most = kAnyCount);
Field whole(int& value, int least, int most);
Field whole(uint64_t& value);
// Empty is spelled `word`.
Field whole_or(const char* word, std::optional<int64_t>& value, int64_t least, int64_t most = kAnyCount);

// A whole number of steps, which sets `share` to 0, or a share of the run.
Field steps_or_share(int64_t& steps, double& share);
// At most `most_rows` lists of a share of the run and a count.
Field shares_and_counts(std::vector<std::pair<double, int64_t>>& rows, int most_rows, int64_t most_count);

Field real_or(const char* word, std::optional<double>& value, Interval interval);
Field real(double& value, Interval interval);
Field real(float& value, Interval interval);
Field reals(std::array<double, 2>& values, Interval interval);
Field reals(std::vector<double>& values, Interval interval);

Field flag(bool& value);
Field flag_or_auto(std::optional<bool>& value);
Field flags(std::array<bool, 3>& values);
Field flags(std::vector<bool>& values);

Field text(std::string& value);
Field text_or(const char* word, std::optional<std::string>& value);
Field texts(std::vector<std::string>& values);

Field path(std::filesystem::path& value);
Field path(std::optional<std::filesystem::path>& value);
Field path_or(const char* word, std::string& value);
Field paths(std::vector<std::filesystem::path>& values);

// The index of the name that `setting` gives, in any letter case.
std::size_t read_choice(const Setting& setting, const std::vector<std::string>& names);
std::string describe_choice(const std::vector<std::string>& names);

template <typename Value>
Field choice(Value& value, std::initializer_list<std::pair<const char*, Value>> options) {
  std::vector<std::string> names;
  std::vector<Value> values;
  for (const auto& option : options) {
    names.emplace_back(option.first);
    values.push_back(option.second);
  }
  return {describe_choice(names),
          [&value, names, values](const Setting& setting) { value = values[read_choice(setting, names)]; },
          [&value, names, values] {
            std::size_t index = 0;
            while (values.at(index) != value) ++index;
            return names[index];
          }};
}

// Keys that only set other keys, and so are not written.
Field flag_shorthand(std::function<void(bool)> apply);
Field choice_shorthand(std::vector<std::string> names, std::function<void(const std::string&)> apply);

}  // namespace quaver::config
