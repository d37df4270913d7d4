#pragma once

#include <filesystem>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/io/file.h"

namespace quaver {

// The checksum of a TensorBoard record: CRC-32C, rotated and offset.
uint32_t masked_crc32c(std::string_view bytes);

// A new TensorBoard event file in `folder`, named so that it is read after those already there.
class EventFile {
 public:
  using Scalars = std::vector<std::pair<std::string_view, float>>;

  // TensorBoard discards what earlier files hold from `first_step` on.
  EventFile(const std::filesystem::path& folder, int64_t first_step);

  void add(int64_t step, const Scalars& scalars);
  void sync() { file_.sync(); }

 private:
  void write_event(int64_t step, std::string_view contents);

  OutputFile file_;
};

}  // namespace quaver
