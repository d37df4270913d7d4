#include "distributed/roll_call.h"

#include <fmt/format.h>

#include <fstream>
#include <set>
#include <span>
#include <vector>

namespace quaver {

namespace fs = std::filesystem;

void RollCall::answer(bool waiting) {
  if (waiting == answered_) return;
  const fs::path own = folder_ / std::to_string(rank_);
  std::error_code ignored;
  if (waiting) {
    fs::create_directory(folder_, ignored);
    answered_ = std::ofstream(own).good();
  } else {
    fs::remove(own, ignored);
    fs::remove(folder_, ignored);  // only the last rank finds it empty
    answered_ = false;
  }
}

std::string RollCall::missing() const {
  std::set<std::string> present;
  std::error_code error;
  for (fs::directory_iterator entry(folder_, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    present.insert(entry->path().filename());
  }
  std::vector<int> absent;
  for (int rank = 0; rank < ranks_; ++rank) {
    if (!present.contains(std::to_string(rank))) absent.push_back(rank);
  }
  if (absent.empty() || !present.contains(std::to_string(rank_))) return "another rank is";
  if (absent.size() == 1) return fmt::format("rank {} is", absent.front());
  constexpr std::size_t kMostNamed = 16;
  if (absent.size() > kMostNamed) {
    return fmt::format("ranks {} and {} more are", fmt::join(std::span(absent).first(kMostNamed), ", "),
                       absent.size() - kMostNamed);
  }
  return fmt::format("ranks {} and {} are", fmt::join(std::span(absent).first(absent.size() - 1), ", "),
                     absent.back());
}

}  // namespace quaver
