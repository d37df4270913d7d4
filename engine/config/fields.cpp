#include "engine/config/fields.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "engine/config/spelling.h"

namespace quaver::config {
namespace {

namespace fs = std::filesystem;

// How one item of type T is read and written. `parse` gives nothing for text that is not `expected`.
template <typename T>
struct Codec {
  std::string expected;
  std::function<std::optional<T>(const Setting&, const std::string&)> parse;
  std::string (*print)(const T&);

  T read(const Setting& setting, const std::string& item) const {
    if (std::optional<T> value = parse(setting, item)) return *std::move(value);
    const bool has_comma = std::is_arithmetic_v<T> && item.find(',') != std::string::npos;
    setting.fail(fmt::format("expected {}, found {}{}", expected, excerpt(item),
                             has_comma ? "; numbers take no commas: write 0.5 or 10_000" : ""));
  }
};

template <typename T>
std::string print_plain(const T& value) {
  return fmt::format("{}", value);
}

// YAML 1.1, which PyYAML reads, takes 2e-05 for text unless it has a point.
template <typename T>
std::string print_real(const T& value) {
  std::string text = fmt::format("{}", value);
  const std::size_t exponent = text.find('e');
  if (exponent != std::string::npos && text.find('.') == std::string::npos) text.insert(exponent, ".0");
  return text;
}

template <typename T>
Codec<T> whole_codec(T least, T most) {
  const bool open_ended = static_cast<uint64_t>(most) >= kAnyCount;
  return {open_ended ? fmt::format("a whole number, {} or more", least)
                     : fmt::format("a whole number from {} to {}", least, most),
          [=](const Setting& setting, const std::string& item) -> std::optional<T> {
            const std::optional<long double> number = parse_number(item);
            if (!number || *number != std::floor(*number) || *number < least) return std::nullopt;
            if (*number <= most) return static_cast<T>(*number);
            if (open_ended) setting.fail(fmt::format("{} is above the limit of {}", excerpt(item), most));
            return std::nullopt;
          },
          print_plain<T>};
}

// Its limit only keeps a value within FP32, so it is named only to one who passes it.
bool is_open_ended(Interval interval) { return interval.most == Interval{}.most; }

std::string describe(Interval interval) {
  const std::string lower =
      fmt::format("a number {} {}", interval.excludes_least ? "above" : "from", interval.least);
  if (is_open_ended(interval)) return interval.excludes_least ? lower : lower + " up";
  return fmt::format("{} {} {}", lower, interval.excludes_most ? "to below" : "to", interval.most);
}

template <typename T>
Codec<T> real_codec(Interval interval) {
  return {describe(interval),
          [=](const Setting& setting, const std::string& item) -> std::optional<T> {
            const std::optional<double> number = parse_real(item);
            if (number > interval.most && is_open_ended(interval))
              setting.fail(fmt::format("{} is above the limit of {}", excerpt(item), interval.most));
            if (!number || *number < interval.least || *number > interval.most) return std::nullopt;
            const auto value = static_cast<T>(*number);
            if (interval.excludes_least && value == static_cast<T>(interval.least)) return std::nullopt;
            if (interval.excludes_most && value == static_cast<T>(interval.most)) return std::nullopt;
            return value;
          },
          print_real<T>};
}

constexpr Interval kShare{.least = 0, .most = 1, .excludes_least = true, .excludes_most = true};

Codec<bool> flag_codec() {
  return {"true or false",
          [](const Setting& /*setting*/, const std::string& item) { return parse_flag(item); },
          print_plain<bool>};
}

Codec<std::string> text_codec() {
  return {"text", [](const Setting& /*setting*/, const std::string& item) { return item; },
          [](const std::string& value) { return quote(value); }};
}

Codec<fs::path> path_codec() {
  return {"a path", [](const Setting& setting, const std::string& item) { return setting.resolve(item); },
          [](const fs::path& value) { return quote(value.string()); }};
}

template <typename T>
Field single(T& value, const Codec<T>& codec) {
  return {codec.expected,
          [&value, codec](const Setting& setting) {
            value = codec.read(setting, setting.scalar(codec.expected));
          },
          [&value, print = codec.print] { return print(value); }};
}

template <typename T>
Field single_or(const std::string& word, std::optional<T>& value, Codec<T> codec) {
  if (word != "null") codec.expected = fmt::format("{}, or {}", word, codec.expected);
  return {codec.expected,
          [&value, codec, word](const Setting& setting) {
            const std::string& item = setting.scalar(codec.expected);
            value = lower_case(item) == word ? std::nullopt : std::optional<T>(codec.read(setting, item));
          },
          [&value, word, print = codec.print] { return value ? print(*value) : word; }};
}

template <typename List, typename T>
std::string print_list(const List& values, std::string (*print)(const T&)) {
  std::vector<std::string> items;
  items.reserve(values.size());
  for (auto&& value : values) items.push_back(print(value));
  return '[' + join(items, ", ") + ']';
}

// A lone value is a list of one.
template <typename T>
Field list(std::vector<T>& values, const Codec<T>& codec) {
  return {codec.expected + ", or a list of them",
          [&values, codec](const Setting& setting) {
            if (setting.shape != Setting::Shape::list) setting.scalar(codec.expected);
            values.clear();
            for (const std::string& item : setting.items) values.push_back(codec.read(setting, item));
          },
          [&values, print = codec.print] { return print_list(values, print); }};
}

template <typename T, std::size_t N>
Field fixed_list(std::array<T, N>& values, const Codec<T>& codec) {
  const std::string expected = fmt::format("a list of {}, each {}", N, codec.expected);
  return {expected,
          [&values, codec, expected](const Setting& setting) {
            if (setting.items.size() != N) {
              setting.fail(fmt::format("expected {}; found {}", expected, setting.items.size()));
            }
            for (std::size_t i = 0; i < N; ++i) values[i] = codec.read(setting, setting.items[i]);
          },
          [&values, print = codec.print] { return print_list(values, print); }};
}

}  // namespace

Field whole(int64_t& value, int64_t least, int64_t most) { return single(value, whole_codec(least, most)); }
Field whole(int& value, int least, int most) { return single(value, whole_codec(least, most)); }
Field whole(uint64_t& value) {
  return single(value, whole_codec(uint64_t{0}, std::numeric_limits<uint64_t>::max()));
}
Field whole_or(const char* word, std::optional<int64_t>& value, int64_t least, int64_t most) {
  return single_or(word, value, whole_codec(least, most));
}

Field steps_or_share(int64_t& steps, double& share) {
  Codec<int64_t> codec = whole_codec(int64_t{0}, kAnyCount);
  codec.expected += ", or a share of the run, between 0 and 1";
  return {codec.expected,
          [&steps, &share, codec](const Setting& setting) {
            const std::string& item = setting.scalar(codec.expected);
            share = real_codec<double>(kShare).parse(setting, item).value_or(0);
            if (share == 0) steps = codec.read(setting, item);
          },
          [&steps, &share] { return share > 0 ? print_real(share) : print_plain(steps); }};
}

Field shares_and_counts(std::vector<std::pair<double, int64_t>>& rows, int most_rows, int64_t most_count) {
  const std::string expected =
      fmt::format("a list of up to {} pairs, such as `[[0.33, 16], [0.67, 32]]`", most_rows);
  const auto read = [&rows, expected, most_rows, most_count](const Setting& setting) {
    const bool is_empty = setting.shape == Setting::Shape::list && setting.items.empty();
    const auto is_pair = [](const std::vector<std::string>& row) { return row.size() == 2; };
    if ((setting.rows.empty() && !is_empty) || std::ssize(setting.rows) > most_rows ||
        !std::ranges::all_of(setting.rows, is_pair)) {
      setting.fail("expected " + expected);
    }
    rows.clear();
    for (const std::vector<std::string>& row : setting.rows) {
      const double share = real_codec<double>(kShare).read(setting, row[0]);
      rows.emplace_back(share, whole_codec(int64_t{1}, most_count).read(setting, row[1]));
    }
  };
  const auto print_row = +[](const std::pair<double, int64_t>& row) {
    return fmt::format("[{}, {}]", print_real(row.first), row.second);
  };
  return {expected, read, [&rows, print_row] { return print_list(rows, print_row); }, true};
}

Field real_or(const char* word, std::optional<double>& value, Interval interval) {
  return single_or(word, value, real_codec<double>(interval));
}
Field real(double& value, Interval interval) { return single(value, real_codec<double>(interval)); }
Field real(float& value, Interval interval) { return single(value, real_codec<float>(interval)); }
Field reals(std::array<double, 2>& values, Interval interval) {
  return fixed_list(values, real_codec<double>(interval));
}
Field reals(std::vector<double>& values, Interval interval) {
  return list(values, real_codec<double>(interval));
}

Field flag(bool& value) { return single(value, flag_codec()); }
Field flag_or_auto(std::optional<bool>& value) { return single_or("auto", value, flag_codec()); }
Field flags(std::array<bool, 3>& values) { return fixed_list(values, flag_codec()); }

Field flags(std::vector<bool>& values) { return list(values, flag_codec()); }

Field text(std::string& value) { return single(value, text_codec()); }
Field text_or(const char* word, std::optional<std::string>& value) {
  return single_or(word, value, text_codec());
}
Field texts(std::vector<std::string>& values) { return list(values, text_codec()); }

Field path(fs::path& value) { return single(value, path_codec()); }
Field path(std::optional<fs::path>& value) { return single_or("null", value, path_codec()); }
Field paths(std::vector<fs::path>& values) { return list(values, path_codec()); }

Field path_or(const char* word, std::string& value) {
  Codec<std::string> codec = text_codec();
  codec.expected = fmt::format("{}, or a path", word);
  codec.parse = [word](const Setting& setting, const std::string& item) {
    return lower_case(item) == word ? std::string(word) : setting.resolve(item).string();
  };
  return single(value, codec);
}

std::string describe_choice(const std::vector<std::string>& names) {
  return join({names.begin(), names.end() - 1}, ", ") + " or " + names.back();
}

std::size_t read_choice(const Setting& setting, const std::vector<std::string>& names) {
  const std::string expected = describe_choice(names);
  const std::string& item = setting.scalar(expected);
  const std::string word = lower_case(trim(item));
  const auto found =
      std::find_if(names.begin(), names.end(), [&](auto& name) { return lower_case(name) == word; });
  if (found == names.end()) setting.fail(fmt::format("expected {}, found {}", expected, excerpt(item)));
  return found - names.begin();
}

Field flag_shorthand(std::function<void(bool)> apply) {
  const Codec<bool> codec = flag_codec();
  return {codec.expected, [codec, apply = std::move(apply)](const Setting& setting) {
            apply(codec.read(setting, setting.scalar(codec.expected)));
          }};
}

Field choice_shorthand(std::vector<std::string> names, std::function<void(const std::string&)> apply) {
  return {describe_choice(names), [names = std::move(names), apply = std::move(apply)](
                                      const Setting& setting) { apply(names[read_choice(setting, names)]); }};
}

}  // namespace quaver::config
