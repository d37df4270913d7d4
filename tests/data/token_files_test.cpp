#include <fstream>
#include <random>

#include "engine/data/file_list.h"
#include "engine/data/shard.h"
#include "tests/data/data_fixture.h"

namespace quaver::test {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

std::string fixture(const std::string& name) { return read_file(source_path("tests/data/fixtures") / name); }

std::string llmc(int64_t magic, int64_t version, int64_t count, const std::string& tokens) {
  std::string header = packed<int32_t>({magic, version, count});
  header.resize(1024);
  return header + tokens;
}

std::string npy(const std::string& dict, const std::string& data) {
  return "\x93NUMPY\x02\x00"s + packed<uint32_t>({std::ssize(dict)}) + dict + data;
}

// Three sequences of i32, of which the last two are one document.
std::string megatron_index(int64_t last_length = 2, int64_t second_document = 1) {
  return "MMIDIDX\0\0"s + packed<uint64_t>({1}) + '\4' + packed<uint64_t>({3, 3}) +
         packed<int32_t>({3, 1, last_length}) + packed<int64_t>({0, 12, 16}) +
         packed<int64_t>({0, second_document, 3});
}

int64_t resident_bytes() {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * sysconf(_SC_PAGESIZE);
}

class TokenFiles : public DataTest {
 protected:
  static std::string settings_for(const std::string& name, const std::string& more) {
    return fmt::format("data.validation: {}, data.sequence: 7, {}", name, more);
  }
  // Every token but the first.
  Ids targets_of(const std::string& name, const std::string& bytes, const std::string& more = "") {
    folder.write(name, bytes);
    return without_gaps(all_validation(*open(settings_for(name, more))).targets);
  }
  std::string refusal_of(const std::string& name, const std::string& bytes, const std::string& more = "") {
    folder.write(name, bytes);
    return error_of(settings_for(name, more));
  }
};

TEST_F(TokenFiles, ReadsLlmcAndNanoGpt) {
  EXPECT_THAT(
      targets_of("a.bin", llmc(20240520, 1, 3, packed<uint16_t>({1, 50256, 3})), "model.vocab: 50257"),
      ElementsAre(50256, 3));
  EXPECT_THAT(targets_of("a.dat", llmc(20240801, 7, 2, packed<uint32_t>({1, 128000})), "model.vocab: 128256"),
              ElementsAre(128000));
  EXPECT_THAT(targets_of("a.BIN", packed<uint16_t>({1, 65535, 3}), "model.vocab: 65536"),
              ElementsAre(65535, 3));
  EXPECT_THAT(targets_of("a.bin", packed<uint32_t>({1, 128000}), "model.vocab: 128256, data.token_bytes: 4"),
              ElementsAre(128000));
}

// The fixtures come from numpy.save.
TEST_F(TokenFiles, ReadsNumpyArrays) {
  EXPECT_THAT(targets_of("a.npy", fixture("uint16.npy"), "model.vocab: 40001"), ElementsAre(2, 40000, 4));
  EXPECT_THAT(targets_of("a.npy", fixture("int64_rows.npy")), ElementsAre(2, 3, 4, 5, 6));
  EXPECT_THAT(targets_of("a.npy", fixture("int64_rows.npy"), "data.pack: false"), ElementsAre(2, 3, 5, 6));
  EXPECT_THAT(targets_of("a.npy", npy(R"({"shape":(2L,),"descr":"|u1"})", "\1\xFF")), ElementsAre(255));
}

TEST_F(TokenFiles, ReadsMegatronByAnyOfItsNames) {
  folder.write("set.idx", megatron_index());
  folder.write("set.bin", packed<int32_t>({1, 2, 3, 4, 5, 6}));
  for (const std::string name : {"set", "set.idx", "set.bin", "'set.*'"}) {
    EXPECT_THAT(without_gaps(all_validation(*open(settings_for(name, "data.isolate: true"))).targets),
                ElementsAre(2, 3, 5, 6));
  }
}

TEST_F(TokenFiles, VersionOneShardsStayReadable) {
  EXPECT_EQ(text_of(targets_of("a.tok", fixture("text_v1.tok"), "data.pack: false")), "ne\nwo\n");
  EXPECT_EQ(text_of(targets_of("a.bin", fixture("prompts_v1.tok"))), "4\n");
  EXPECT_EQ(log.text(), "");
}

TEST_F(TokenFiles, AWideIdSurvivesAShard) {
  data::ShardWriter writer(folder.path() / "wide.tok", {.vocab = 128256});
  writer.append(std::array<uint32_t, 3>{1, 128000, 2}, std::array<int64_t, 1>{0});
  writer.commit();
  EXPECT_THAT(targets_of("a.tok", read_file(folder.path() / "wide.tok"), "model.vocab: 128256"),
              ElementsAre(128000, 2));
  EXPECT_THAT(log.text(), HasSubstr("may come from another tokenizer"));
}

TEST_F(TokenFiles, AWrongWidthIsRefused) {
  EXPECT_THAT(refusal_of("a.bin", packed<uint16_t>({1, 2}), "model.vocab: 128256"),
              HasSubstr("a.bin: 2-byte tokens cannot hold a vocabulary of 128256"));
  EXPECT_THAT(refusal_of("a.bin", packed<uint32_t>(counting(200))), HasSubstr("every second id is 0"));
  EXPECT_THAT(refusal_of("a.bin", "odd"), HasSubstr("3 bytes are not a whole number of 2-byte tokens"));
}

// 50257 would land in the rows that pad the vocabulary to a multiple of 16.
TEST_F(TokenFiles, AnIdOutOfRangeIsNamedBeforeTraining) {
  std::vector<int64_t> ids(300'000, 7);
  ids.back() = 50257;
  EXPECT_THAT(refusal_of("a.bin", packed<uint16_t>(ids), "model.vocab: 50257"),
              HasSubstr("a.bin: id 50257 at token offset 299999 (byte 599998) is outside the vocabulary: "
                        "model.vocab is 50257"));
  const auto unchecked = open(settings_for("a.bin", "model.vocab: 50257, data.check_tokens: false"));
  EXPECT_THAT(input_error_of([&] { all_validation(*unchecked); }),
              HasSubstr("id 50257 at token offset 299999"));

  folder.write("set.idx", megatron_index());
  EXPECT_THAT(refusal_of("set.bin", packed<int32_t>({1, 2, -1, 4, 5, 6})),
              HasSubstr("id -1 at token offset 2"));
  EXPECT_THAT(
      refusal_of("a.npy", npy("{'descr': '<i8', 'shape': (1,)}", packed<int64_t>({(int64_t{1} << 32) + 1}))),
      HasSubstr("id 4294967297"));
}

TEST_F(TokenFiles, ADamagedHeaderIsNamed) {
  const std::string tokens = packed<int32_t>({1, 2, 3, 4, 5, 6});
  const std::string shard = fixture("text_v1.tok");
  const std::vector<std::array<std::string, 3>> cases = {
      {"a.bin", llmc(20240520, 1, 13, tokens), "promises 13 tokens of 2 bytes, but 24 bytes follow"},
      {"a.bin", llmc(20240520, 2, 12, tokens), "version 2"},
      {"a.bin", llmc(20240522, 1, 12, tokens), "evaluation file"},
      {"a.bin", "", "the file is empty"},
      {"a.npy", npy("{'descr': '>i4', 'shape': (6,)}", tokens), "type '>i4'"},
      {"a.npy", npy("{'descr': '<f4', 'shape': (6,)}", tokens), "type '<f4'"},
      {"a.npy", npy("{'descr': '|O', 'shape': (6,)}", tokens), "type '|O'"},
      {"a.npy", npy("{'descr': '<i4', 'fortran_order': True, 'shape': (2, 3)}", tokens), "Fortran order"},
      {"a.npy", npy("{'descr': '<i4', 'shape': ()}", tokens), "0 dimensions"},
      {"a.npy", npy("{'descr': '<i4', 'shape': (4611686018427387910,)}", tokens), "the header promises"},
      {"a.tok", shard.substr(0, shard.size() - 1), "cut or damaged"},
      {"a.tok", std::string(shard).replace(8, 1, "\2"), "version 2; this Quaver reads version 1"},
      {"a.tok", std::string(shard).replace(shard.size() - 8, 1, "\x7F"), "document 1 starts at token 127"},
  };
  for (const auto& [name, bytes, cause] : cases) {
    EXPECT_THAT(refusal_of(name, bytes), AllOf(HasSubstr(name + ": "), HasSubstr(cause)));
  }
  folder.write("set.bin", tokens);
  EXPECT_THAT(refusal_of("set.idx", megatron_index(3)),
              HasSubstr("indexes 28 bytes of tokens, but the .bin file has 24"));
  EXPECT_THAT(refusal_of("set.idx", megatron_index(2, 4)), HasSubstr("document 1 starts at sequence 4 of 3"));
}

TEST_F(TokenFiles, RandomDamageIsRefusedOrStaysInRange) {
  folder.write("set.bin", packed<int32_t>({1, 2, 3, 4, 5, 6}));
  const std::vector<std::pair<std::string, std::string>> files = {{"set.idx", megatron_index()},
                                                                  {"a.npy", fixture("int64_rows.npy")},
                                                                  {"a.tok", fixture("prompts_v1.tok")}};
  const Config settings = config("data.sequence: 3, data.isolate: true, data.pack: false");
  std::mt19937 random(1);
  int refused = 0;
  for (int round = 0; round < 600; ++round) {
    auto [name, bytes] = files[round % 3];
    bytes[random() % bytes.size()] = static_cast<char>(random());
    Config damaged = settings;
    damaged.data.validation = {folder.write(name, bytes)};
    try {
      EXPECT_THAT(all_validation(*open_dataset(damaged)).tokens,
                  testing::Each(AllOf(testing::Ge(0), testing::Lt(256))));
    } catch (const InputError& error) {
      EXPECT_THAT(error.what(), HasSubstr(folder.path().string()));
      ++refused;
    }
  }
  EXPECT_GT(refused, 200);
}

TEST_F(TokenFiles, ReadsPastFourGigabytesInFlatMemory) {
  constexpr int64_t kTokens = (int64_t{1} << 32) + 9;
  const fs::path path = folder.write("sparse.bin", "");
  fs::resize_file(path, 2 * (kTokens - 2));
  std::ofstream(path, std::ios::app | std::ios::binary) << packed<uint16_t>({11, 12});
  const auto dataset =
      open("data: {train: sparse.bin, validation: sparse.bin, sequence: 4, check_tokens: false}");
  EXPECT_THAT(dataset->validation(dataset->validation_samples() - 1, 1).targets, ElementsAre(0, 0, 11, 12));

  fs::resize_file(folder.write("small.bin", ""), 64 << 20);
  const int64_t before = resident_bytes();
  const auto checked = open("data: {train: small.bin, sequence: 64}");
  checked->training(0, 2000);
  EXPECT_LT(resident_bytes() - before, 16 << 20);
}

TEST_F(TokenFiles, EntriesStandForFilesInNameOrder) {
  const fs::path root = folder.path() / "données [2]";
  fs::create_directories(root / "deep/er");
  for (const char* name : {"b.txt", "a.txt", ".a.txt", "meta.pkl", "deep/er/c.txt"})
    folder.write(root / name, "x");
  EXPECT_THAT(data::list_files(root / "*.txt").taken, ElementsAre(root / "a.txt", root / "b.txt"));
  EXPECT_THAT(data::list_files(root / "**/[ac].txt").taken,
              ElementsAre(root / "a.txt", root / "deep/er/c.txt"));
  EXPECT_THAT(data::list_files(root).taken,
              ElementsAre(root / "a.txt", root / "b.txt", root / "deep/er/c.txt"));
  EXPECT_THAT(input_error_of([&] { data::list_files(root / "*.bin"); }), HasSubstr("*.bin: no file matches"));
  EXPECT_THAT(input_error_of([&] { data::list_files(root / "c.txt"); }),
              HasSubstr("c.txt: there is no such file"));
}

}  // namespace
}  // namespace quaver::test
