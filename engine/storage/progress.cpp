#include "engine/storage/progress.h"

#include <cmath>

#include "engine/io/file.h"
#include "engine/storage/json_members.h"

namespace quaver {
namespace {

std::optional<float> loss_member(const Json& object, const char* key, const std::string& place) {
  const auto member = object.find(key);
  if (member == object.end()) return std::nullopt;
  if (!member->is_number() || !std::isfinite(static_cast<float>(member->get<double>())))
    throw InputError("{}: \"{}\" must be a number", place, key);
  return member->get<float>();
}

}  // namespace

std::string format_progress(const Progress& progress) {
  std::string text;
  const auto add = [&](const char* key, const auto& value) {
    text += fmt::format("  \"{}\": {},\n", key, value);
  };
  add("samples", progress.samples);
  add("tokens", progress.tokens);
  add("yardstick", fmt::format("\"{:016x}\"", progress.yardstick));
  if (progress.val_loss) add("val_loss", json_number(*progress.val_loss));
  if (progress.lowest) {
    add("lowest_val_loss", json_number(progress.lowest->val_loss));
    add("lowest_at_step", progress.lowest->step);
  }
  add("owes_evaluation", progress.owes_evaluation);
  std::string files;
  for (const auto& [name, bytes, checksum] : progress.data) {
    files += fmt::format("{}\n    {{\"name\": {}, \"bytes\": {}, \"xxh3\": \"{:016x}\"}}",
                         files.empty() ? "" : ",", json_quote(name), bytes, checksum);
  }
  return fmt::format("{{\n{}  \"data\": [{}\n  ]\n}}\n", text, files);
}

Progress parse_progress(std::string_view text, const std::string& place) {
  const Json root = parse_json_object(text, place);
  Progress progress{
      .samples = count_member(root, "samples", place),
      .tokens = count_member(root, "tokens", place),
      .yardstick = checksum_member(root, "yardstick", place),
      .val_loss = loss_member(root, "val_loss", place),
      .owes_evaluation = json_member(root, "owes_evaluation", Json::value_t::boolean, place).get<bool>()};
  if (const std::optional<float> lowest = loss_member(root, "lowest_val_loss", place))
    progress.lowest = {count_member(root, "lowest_at_step", place), *lowest};
  for (const Json& file : json_member(root, "data", Json::value_t::array, place)) {
    progress.data.push_back({string_member(file, "name", place), count_member(file, "bytes", place),
                             checksum_member(file, "xxh3", place)});
  }
  return progress;
}

Progress read_progress(const std::filesystem::path& file) {
  constexpr int64_t kMostBytes = 64 << 20;
  return parse_progress(read_whole_file(file, kMostBytes), file.string());
}

}  // namespace quaver
