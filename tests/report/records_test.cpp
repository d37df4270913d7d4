#include "engine/report/records.h"

#include <gmock/gmock.h>

#include <cmath>
#include <random>

#include "engine/report/tensorboard.h"
#include "tests/support/support.h"

namespace quaver::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

TEST(Records, NumbersRoundTripThroughEitherWidth) {
  std::mt19937 random(1);
  // The shortest spelling of the first value does not survive a detour through FP64.
  std::vector<float> values = {7.038531e-26F, 1e-45F, 3.4028235e38F, 16777216.0F, 0.0F};
  while (values.size() < 5000) values.push_back(float_from_bits(random()));
  for (const float value : values) {
    const float read =
        std::get<Evaluation>(parse_record(format_record(Evaluation{1, value}), "line")).val_loss;
    if (!std::isfinite(value)) {
      EXPECT_TRUE(std::isnan(read));
      continue;
    }
    EXPECT_EQ(bits_of(read), bits_of(value));
    EXPECT_EQ(bits_of(std::strtof(json_number(value).c_str(), nullptr)), bits_of(value));
  }
}

TEST(Records, BadLinesAreNamed) {
  const std::pair<const char*, const char*> lines[] = {
      {"[1]", "expected a JSON object"},
      {R"({"val_loss":1})", "\"step\" is missing"},
      {R"({"step":-1,"val_loss":1})", "whole number"},
      {R"({"step":1,"val_loss":"1"})", "a number or null"},
      {R"({"step":1,"tensors":[3]})", "\"name\" is missing"}};
  for (const auto& line : lines) {
    EXPECT_THAT(input_error_of([&] { parse_record(line.first, "file:3"); }),
                AllOf(HasSubstr("file:3: "), HasSubstr(line.second)));
  }
}

TEST(Records, DamagedLinesAreSkippedAndAnUnfinishedOneIsNoFault) {
  const TempFolder folder;
  const CapturedLog log;
  const fs::path path = folder.write(
      "metrics.jsonl",
      "{\"step\":1,\"val_loss\":1,\"later\":0}\r\n\n{\"st\n{\"step\":3,\"val_loss\":1}\n{\"step\":4,");
  std::vector<int64_t> steps;
  read_records(path, [&](const Record& record) { steps.push_back(step_of(record)); });
  EXPECT_THAT(steps, ElementsAre(1, 3));
  EXPECT_THAT(log.text(), AllOf(HasSubstr("metrics.jsonl:3: not valid JSON"), HasSubstr("skipped: 1")));
}

TEST(TensorBoard, TheChecksumMatchesThePublishedCheckValue) {
  EXPECT_EQ(masked_crc32c("123456789"), 0xC78AB0E5);
}

// The events of a file, each without its wall time.
std::vector<std::string> events_of(const fs::path& path) {
  const std::string bytes = read_file(path);
  const auto word_at = [&](size_t offset) {
    uint32_t word = 0;
    bytes.copy(reinterpret_cast<char*>(&word), sizeof word, offset);
    return word;
  };
  std::vector<std::string> events;
  for (size_t offset = 0; offset < bytes.size(); offset += 16 + word_at(offset)) {
    const std::string event = bytes.substr(offset + 12, word_at(offset));
    EXPECT_EQ(word_at(offset + 8), masked_crc32c(bytes.substr(offset, 8)));
    EXPECT_EQ(word_at(offset + 12 + event.size()), masked_crc32c(event));
    events.push_back(event.substr(9));
  }
  return events;
}

TEST(TensorBoard, AResumeStartsALaterFileWithAStartMarker) {
  using namespace std::string_literals;
  const TempFolder folder;
  folder.write("events.out.tfevents.9000000000.host", "");
  EventFile(folder.path(), 300).add(300, {{"lr", 1.5F}});
  EXPECT_THAT(events_of(folder.path() / "events.out.tfevents.9000000001.quaver"),
              ElementsAre("\x10\x00\x1A\x0D"s + "brain.Event:2", "\x10\xAC\x02\x3A\x02\x08\x01",
                          "\x10\xAC\x02\x2A\x0B\x0A\x09\x0A\x02lr\x15\x00\x00\xC0\x3F"s));
}

}  // namespace
}  // namespace quaver::test
