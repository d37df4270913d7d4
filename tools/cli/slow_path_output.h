#pragma once

#include <fmt/format.h>

#include "engine/training/slow_paths.h"
#include "tools/cli/output.h"

namespace quaver::cli {

inline JsonObject slow_paths_json(const std::vector<SlowPath>& paths) {
  JsonObject list = JsonObject::array();
  for (const auto& [op, kernel, because] : paths)
    list.push_back({{"op", op}, {"kernel", kernel}, {"because", because}});
  return list;
}

inline void print_slow_paths(const std::vector<SlowPath>& paths) {
  fmt::print("slow paths{}\n", paths.empty() ? "    none" : "");
  for (const std::string& line : describe_slow_paths(paths)) fmt::print("  {}\n", line);
}

}  // namespace quaver::cli
