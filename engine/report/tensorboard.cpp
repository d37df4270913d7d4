#include "engine/report/tensorboard.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>

namespace quaver {
namespace {

namespace fs = std::filesystem;

// Protobuf keys, each a field number and a wire type, from TensorBoard's event.proto and summary.proto.
// These few fields do not justify a dependency on the protobuf compiler.
constexpr char kWallTime = 0x09;
constexpr char kStep = 0x10;
constexpr char kFileVersion = 0x1A;
constexpr char kSummary = 0x2A;
constexpr char kSessionLog = 0x3A;
constexpr char kSummaryValue = 0x0A;
constexpr char kValueTag = 0x0A;
constexpr char kValueScalar = 0x15;
constexpr std::string_view kSessionStart = "\x08\x01";

constexpr std::array<uint32_t, 256> kCrcTable = [] {
  std::array<uint32_t, 256> table{};
  for (uint32_t byte = 0; byte < table.size(); ++byte) {
    uint32_t crc = byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ (crc % 2 * 0x82F63B78);
    table[byte] = crc;
  }
  return table;
}();

template <typename Number>
std::string fixed(Number value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes += static_cast<char>(value);
}

std::string sized_field(char key, std::string_view contents) {
  return (key + varint(contents.size())).append(contents);
}

double seconds_now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

// TensorBoard reads files in the order of their names, which a quick restart or a host with a slow clock
// must not upset.
fs::path next_event_path(const fs::path& folder) {
  constexpr std::string_view kPrefix = "events.out.tfevents.";
  create_folder(folder);
  auto seconds = static_cast<uint64_t>(seconds_now());
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    uint64_t taken = 0;
    if (name.starts_with(kPrefix))
      std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), taken);
    seconds = std::max(seconds, taken + 1);
  }
  return folder / fmt::format("{}{}.quaver", kPrefix, seconds);
}

}  // namespace

uint32_t masked_crc32c(std::string_view bytes) {
  uint32_t crc = ~0U;
  for (const char byte : bytes) crc = (crc >> 8) ^ kCrcTable[(crc ^ static_cast<uint8_t>(byte)) & 0xFF];
  crc = ~crc;
  return (crc >> 15 | crc << 17) + 0xA282EAD8;
}

EventFile::EventFile(const fs::path& folder, int64_t first_step) : file_(next_event_path(folder)) {
  write_event(0, sized_field(kFileVersion, "brain.Event:2"));
  write_event(first_step, sized_field(kSessionLog, kSessionStart));
}

void EventFile::add(int64_t step, const Scalars& scalars) {
  std::string summary;
  for (const auto& [tag, value] : scalars) {
    summary += sized_field(kSummaryValue, sized_field(kValueTag, tag) + kValueScalar + fixed(value));
  }
  write_event(step, sized_field(kSummary, summary));
}

void EventFile::write_event(int64_t step, std::string_view contents) {
  const std::string event = (kWallTime + fixed(seconds_now()) + kStep + varint(step)).append(contents);
  const std::string length = fixed(uint64_t{event.size()});
  file_.write(length + fixed(masked_crc32c(length)) + event + fixed(masked_crc32c(event)));
}

}  // namespace quaver
