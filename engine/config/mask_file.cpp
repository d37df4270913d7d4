#include "engine/config/mask_file.h"

#include <sstream>

#include "core/error.h"
#include "engine/config/spelling.h"
#include "engine/io/text.h"

namespace quaver::config {

std::vector<uint8_t> read_mask_file(const std::filesystem::path& path, int64_t sequence) {
  constexpr int64_t kMostBytes = 1 << 30;
  std::istringstream lines(read_text(path, kMostBytes));
  std::vector<uint8_t> hidden;
  int64_t rows = 0;
  int64_t number = 1;
  for (std::string line; std::getline(lines, line); ++number) {
    int64_t keys = 0;
    for (const char letter : std::string_view(line).substr(0, line.find('#'))) {
      if (letter == '0' || letter == '1') {
        hidden.push_back(letter == '1' ? 1 : 0);
        ++keys;
      } else if (std::string_view(" \t,;").find(letter) == std::string_view::npos) {
        throw InputError("{}:{}: a mask holds only 0 and 1, found {}", path.string(), number, excerpt(line));
      }
    }
    if (keys == 0) continue;
    if (keys != sequence) {
      throw InputError("{}:{}: {} keys, but data.sequence is {}", path.string(), number, keys, sequence);
    }
    ++rows;
  }
  if (rows != sequence)
    throw InputError("{}: {} rows, but data.sequence is {}", path.string(), rows, sequence);
  return hidden;
}

}  // namespace quaver::config
