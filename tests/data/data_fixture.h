#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <numeric>

#include "engine/config/config_file.h"
#include "engine/data/dataset.h"
#include "tests/support/support.h"

namespace quaver::test {

using Ids = std::vector<int32_t>;

// Little-endian numbers of one type, back to back.
template <typename Stored>
std::string packed(const std::vector<int64_t>& values) {
  const std::vector<Stored> stored(values.begin(), values.end());
  return {reinterpret_cast<const char*>(stored.data()), stored.size() * sizeof(Stored)};
}

// first, first + 1, ...: a token's id says where it came from.
inline std::vector<int64_t> counting(int64_t count, int64_t first = 0) {
  std::vector<int64_t> ids(count);
  std::iota(ids.begin(), ids.end(), first);
  return ids;
}

inline Ids row(const Ids& field, const Batch& batch, int64_t sample) {
  const int64_t width = std::ssize(field) / batch.samples;
  return {field.begin() + sample * width, field.begin() + (sample + 1) * width};
}

inline Ids without_gaps(Ids targets) {
  std::erase(targets, kNoTarget);
  return targets;
}

inline Batch all_validation(const Dataset& dataset) {
  return dataset.validation(0, dataset.validation_samples());
}

// Opens data from a fresh folder. Settings are `data.key: value` pairs, with commas between them.
class DataTest : public testing::Test {
 protected:
  Config config(const std::string& settings) const {
    return parse_config('{' + settings + '}', folder.path() / "run.yaml");
  }
  std::unique_ptr<Dataset> open(const std::string& settings) const { return open_dataset(config(settings)); }
  std::string error_of(const std::string& settings) const {
    return input_error_of([&] { open(settings); });
  }
  // Bytes as text, with _ for each kNoTarget.
  static std::string text_of(const Ids& ids) {
    std::string text;
    for (const int32_t id : ids) text += id == kNoTarget ? '_' : static_cast<char>(id);
    return text;
  }

  TempFolder folder;
  CapturedLog log;
};

}  // namespace quaver::test
