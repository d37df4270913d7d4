#include "engine/storage/safetensors.h"

#include <gmock/gmock.h>

#include <random>

#include "core/error.h"
#include "tests/support/support.h"

namespace quaver::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;
using testing::ThrowsMessage;

std::span<const std::byte> bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }

std::string text_of(const NamedTensor& tensor) {
  return {reinterpret_cast<const char*>(tensor.bytes.data()), tensor.bytes.size()};
}

std::string length_bytes(uint64_t length) { return {reinterpret_cast<const char*>(&length), sizeof length}; }

std::string file_with(const std::string& header, const std::string& data) {
  return length_bytes(header.size()) + header + data;
}

std::string entry(const char* name, const char* dtype, const char* shape, const char* offsets) {
  return fmt::format(R"("{}":{{"dtype":"{}","shape":{},"data_offsets":{}}})", name, dtype, shape, offsets);
}

std::string error_of(const std::string& file) {
  return input_error_of([&] { const SafetensorsFile opened(bytes_of(file), "model.safetensors"); });
}

TEST(Safetensors, WritesTheBytesOfTheFormat) {
  const TempFolder folder;
  write_safetensors(folder.path() / "file",
                    {{"a", DType::e4m3, {1, 3}, bytes_of("xyz")}, {"b", DType::f32, {}, bytes_of("1234")}});
  const std::string header =
      R"({"__metadata__":{"format":"pt"},"b":{"dtype":"F32","shape":[],"data_offsets":[0,4]},)"
      R"("a":{"dtype":"F8_E4M3","shape":[1,3],"data_offsets":[4,7]}} )";
  ASSERT_EQ(header.size() % 8, 0);
  EXPECT_EQ(read_file(folder.path() / "file"), file_with(header, "1234xyz"));
}

TEST(Safetensors, ReadsUnalignedFilesWithEmptyTensorsAndForeignTypes) {
  const std::string bytes = file_with(
      "{" + entry("w", "BF16", "[2,1]", "[9,13]") + "," + entry("none", "F32", "[0,5]", "[1,1]") + "," +
          entry("ids", "I64", "[1]", "[1,9]") + "," + entry("flag", "BOOL", "[]", "[0,1]") + "}",
      "f12345678wxyz");
  const SafetensorsFile file(bytes_of(bytes), "model");
  EXPECT_THAT(file.names(), ElementsAre("flag", "ids", "none", "w"));
  EXPECT_EQ(text_of(file.tensor("w")), "wxyz");
  EXPECT_EQ(file.tensor("w").dtype, DType::bf16);
  EXPECT_THAT(file.tensor("none").shape, ElementsAre(0, 5));
  EXPECT_FALSE(file.contains("other"));
  EXPECT_THAT(input_error_of([&] { file.tensor("other"); }), HasSubstr("model: tensor other is missing"));
  EXPECT_THAT(input_error_of([&] { file.tensor("ids"); }), HasSubstr("I64"));
}

TEST(Safetensors, RefusesEachBrokenRule) {
  const std::string first = entry("a", "U8", "[2]", "[0,2]");
  const std::pair<std::string, const char*> headers[] = {
      {first + "," + first, "\"a\" appears twice"},
      {first + "," + entry("b", "U8", "[3]", "[1,4]"), "overlaps"},
      {first + "," + entry("b", "U8", "[1]", "[3,4]"), "gap"},
      {first, "2 bytes follow the last tensor"},
      {entry("a", "U8", "[5]", "[0,5]"), "truncated"},
      {entry("a", "F32", "[2]", "[0,4]"), "F32 [2] does not match its 4 bytes"},
      {entry("a", "F32", "[4611686018427387905]", "[0,4]"), "does not match"},
      {entry("a", "U8", "[-2,-2]", "[0,4]"), "whole numbers"},
      {entry("a", "U8", "[4.0]", "[0,4]"), "whole numbers"},
      {entry("a", "U8", "[4]", "[18446744073709551612,0]"), "whole numbers"},
      {entry("a", "U8", "[4]", "[4,0]"), "a start and an end"},
      {entry("a", "U8", "[4]", "[0]"), "a start and an end"},
      {entry("a", "U8", "4", "[0,4]"), "\"shape\" has type number, expected array"},
      {entry("a", "F8_E4M3FNUZ", "[4]", "[0,4]"), "F8_E4M3FNUZ is not supported"},
      {entry("\xff", "U8", "[4]", "[0,4]"), "UTF-8"},
      {R"("a":7)", "\"dtype\" is missing"},
      {R"("__metadata__":{"step":1})", "strings to strings"},
      {R"("a":)" + std::string(100000, '['), "nested deeper"},
      {std::string("}\0", 2), "zero byte"}};
  for (const auto& [members, cause] : headers) {
    EXPECT_THAT(error_of(file_with("{" + members + "}", "1234")),
                AllOf(StartsWith("model.safetensors: "), HasSubstr(cause)));
  }
  EXPECT_THAT(error_of(""), HasSubstr("not a safetensors file"));
  EXPECT_THAT(error_of(file_with(" {}", "")), HasSubstr("not a safetensors file"));
  EXPECT_THAT(error_of(length_bytes(100'000'001) + "{}"), HasSubstr("limit"));
  EXPECT_THAT(error_of(length_bytes(3) + "{}"), HasSubstr("truncated"));
  EXPECT_THAT(error_of("version https://git-lfs.github.com/spec/v1\n"), HasSubstr("git lfs pull"));
}

TEST(Safetensors, RefusesToWriteWhatItCouldNotRead) {
  const NamedTensor tensor{"a", DType::u8, {1}, bytes_of("x")};
  EXPECT_THAT([&] { lay_out_safetensors({tensor, tensor}); }, ThrowsMessage<Error>(HasSubstr("twice")));
  EXPECT_THAT(
      [] {
        lay_out_safetensors({{"a", DType::f16, {1}, bytes_of("x")}});
      },
      ThrowsMessage<Error>(HasSubstr("does not match")));
}

TEST(Safetensors, RandomTensorsRoundTripAlignedAndNoPrefixOfTheFileOpens) {
  const TempFolder folder;
  std::mt19937 random(1);
  std::string pool(4096, ' ');
  for (char& byte : pool) byte = static_cast<char>(random());
  for (int round = 0; round < 20; ++round) {
    std::vector<NamedTensor> tensors(random() % 6);
    for (size_t index = 0; index < tensors.size(); ++index) {
      NamedTensor& tensor = tensors[index];
      tensor = {fmt::format("\"é\\{}", index), static_cast<DType>(random() % 7),
                std::vector<int64_t>(random() % 4)};
      int64_t size = size_of(tensor.dtype);
      for (int64_t& dimension : tensor.shape) size *= dimension = static_cast<int64_t>(random() % 6);
      tensor.bytes = bytes_of(pool).subspan(random() % 1000, size);
    }
    write_safetensors(folder.path() / "file", tensors);

    const SafetensorsFile file(folder.path() / "file");
    file.release_pages();
    ASSERT_EQ(file.names().size(), tensors.size());
    for (const NamedTensor& written : tensors) {
      const NamedTensor read = file.tensor(written.name);
      EXPECT_EQ(read.dtype, written.dtype);
      EXPECT_EQ(read.shape, written.shape);
      EXPECT_EQ(text_of(read), text_of(written));
      EXPECT_EQ(reinterpret_cast<uintptr_t>(read.bytes.data()) % size_of(read.dtype), 0);
    }
    const std::string whole = read_file(folder.path() / "file");
    for (size_t size = 0; size < whole.size(); size += 3) EXPECT_NE(error_of(whole.substr(0, size)), "");
  }
}

}  // namespace
}  // namespace quaver::test
