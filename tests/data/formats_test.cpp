#include <zlib.h>
#include <zstd.h>

#include <map>
#include <random>

#include "engine/data/file_list.h"
#include "engine/data/tokenize.h"
#include "engine/io/json.h"
#include "tests/data/data_fixture.h"

// Parquet and Arrow files are tested in tests/interop, where pyarrow writes them.
namespace quaver::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::HasSubstr;

std::string gzipped(std::string text) {
  z_stream stream{};
  deflateInit2(&stream, 1, Z_DEFLATED, 16 + MAX_WBITS, 8, Z_DEFAULT_STRATEGY);
  std::string bytes(deflateBound(&stream, text.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(text.data());
  stream.avail_in = text.size();
  stream.next_out = reinterpret_cast<Bytef*>(bytes.data());
  stream.avail_out = bytes.size();
  deflate(&stream, Z_FINISH);
  deflateEnd(&stream);
  return bytes.substr(0, stream.total_out);
}

std::string zstd_packed(std::string text) {
  std::string bytes(ZSTD_compressBound(text.size()), '\0');
  return bytes.substr(0, ZSTD_compress(bytes.data(), bytes.size(), text.data(), text.size(), 1));
}

class Formats : public DataTest {
 protected:
  // The shard of one file.
  std::string tokens(const std::string& name, const std::string& bytes,
                     const std::string& settings = "") const {
    const fs::path shard = folder.path() / "out.tok";
    tokenize_files({folder.write(name, bytes)}, *load_tokenizer("bytes"), shard,
                   {.data = config(settings).data});
    return read_file(shard);
  }
  std::string refusal(const std::string& name, const std::string& bytes) const {
    return input_error_of([&] { tokens(name, bytes); });
  }
};

TEST_F(Formats, TheSameRecordsGiveTheSameTokens) {
  std::mt19937 random(5);
  const auto text = [&](int pieces) {
    std::string made;
    while (pieces-- > 0)
      made += std::array{
          "007", "NA", ",", ";", "\t", "\"", "\n", " ", "\\", "é中", "a longer run of words"}[random() % 11];
    return made;
  };
  const auto row = [](const std::vector<std::string>& cells, char delimiter) {
    std::string line;
    for (const std::string& cell : cells) {
      const bool is_quoted =
          cell.starts_with('"') || cell.find_first_of({delimiter, '\n'}) != std::string::npos;
      line += is_quoted ? "\"" : "";
      for (const char byte : cell) line.append(is_quoted && byte == '"' ? 2 : 1, byte);
      line.append(is_quoted ? "\"" : "") += delimiter;
    }
    line.back() = '\n';
    return line;
  };
  Json array = Json::array();
  std::string lines, indented;
  std::map<char, std::string> tables;
  for (const char delimiter : {',', ';', '\t'})
    tables[delimiter] = row({"", "Prompt", "completion"}, delimiter);
  for (int i = 0; i < 200; ++i) {
    const std::vector<std::string> cells{std::to_string(i), text(i == 100 ? 40'000 : i % 7), text(i % 5)};
    array.push_back({{"id", i}, {"prompt", cells[1]}, {"completion", cells[2]}});
    lines += array.back().dump() + '\n';
    indented += array.back().dump(2) + '\n';
    for (auto& [delimiter, table] : tables) table += row(cells, delimiter);
  }
  const std::string expected = tokens("a.jsonl", lines);
  const std::size_t half = lines.size() / 2;
  const std::pair<const char*, std::string> files[] = {
      {"a.json", array.dump()},
      {"a.json", "\uFEFF\n" + array.dump(2, ' ', true)},
      {"a.json", indented},
      {"a.csv", tables[',']},
      {"a.csv", tables[';'].substr(0, tables[';'].size() - 1)},
      {"a.CSV", "sep=;\n\n" + tables[';'] + ";;\n\n"},
      {"a.tsv", tables['\t']},
      {"a.json.gz", gzipped(lines.substr(0, half)) + gzipped("") + gzipped(lines.substr(half))},
      {"a.jsonl.zst", zstd_packed(lines.substr(0, half)) + zstd_packed(lines.substr(half))},
      {"a.csv.gz", gzipped(tables[','])},
      {"a.json.zst", zstd_packed(array.dump())},
  };
  for (const auto& [name, bytes] : files)
    EXPECT_TRUE(tokens(name, bytes) == expected) << name << ": " << bytes.substr(0, 30);
  EXPECT_TRUE(tokens("a.txt.gz", gzipped(indented)) == tokens("a.txt", indented));
}

TEST_F(Formats, ACompressedFileThatIsCutAnywhereIsNamed) {
  for (const auto& [name, pack] : {std::pair{"a.txt.gz", &gzipped}, {"a.txt.zst", &zstd_packed}}) {
    const std::string bytes = pack("Some text, and more text.");
    const std::string cause =
        fmt::format("{}: the {} data is cut or damaged", name, pack == gzipped ? "gzip" : "zstd");
    for (std::size_t size = 4; size < bytes.size(); ++size)
      EXPECT_THAT(refusal(name, bytes.substr(0, size)), HasSubstr(cause)) << size;
    EXPECT_THAT(refusal(name, bytes + "rubbish"), HasSubstr(cause));
  }
  EXPECT_THAT(refusal("a.bin.gz", gzipped("12")), HasSubstr("decompress it first"));
}

TEST_F(Formats, AFaultIsNamedWithItsPlace) {
  const std::string rows = "prompt,completion\n\"a\nb\",c\n";
  const std::array<std::string, 3> cases[] = {
      {"a.json", "[{\"text\": \"a\"},\n{\"text\": \"b", "a.json:2: not valid JSON: the file ends early"},
      {"a.json", R"([{"text": "a"})", "a.json:1: not valid JSON: the file ends early"},
      {"a.json", R"([{"text": "a"} {"text": "b"}])", "a comma or the closing bracket is missing"},
      {"a.json", R"([{"text": "a"}] [{"text": "b"}])", "text follows the end of the array"},
      {"a.json", R"([{"text": "a"}, {"txt": "b"}])", "a.json: record 2: expected"},
      {"a.json", R"(["a"])", "a.json: record 1: "},
      {"a.json", R"([{"text": "a"},])", "a comma follows the last element"},
      {"a.json", "[]", "a.json: the file is empty"},
      {"a.csv", rows + "d,\"e\nf", "a.csv:4: a quote is never closed"},
      {"a.csv", rows + "d\n", "a.csv:4: the row has 1 cells between \",\", and the header, which starts"},
      {"a.csv", rows + "d,e,f\n", "a.csv:4: the row has 3 cells"},
      {"a.csv", rows + "\"Hi,\" she said,e\n", "a.csv:4: text follows a closing quote"},
      {"a.csv", rows + rows, "a.csv:4: the row repeats the header"},
      {"a.csv", "question;answer\na;b\n", "Try data.fields: {prompt: question, completion: answer}"},
      {"a.csv", "text\n", "a.csv: the file is empty"},
      {"a.parquet", "PAR1\x15 and no more", "a.parquet: the Parquet file is cut or damaged"},
      {"a.parquet", "version https://git-lfs.github.com/spec/v1\n", "a Git LFS pointer"},
      {"a.arrow", "", "a.arrow: the Arrow file is cut or damaged"},
  };
  for (const auto& [name, bytes, cause] : cases) EXPECT_THAT(refusal(name, bytes), HasSubstr(cause));
  EXPECT_EQ(tokens("a.csv", "completion, prompt\nc, \"a\nb\"\n  \n"), tokens("a.csv", rows));
  EXPECT_EQ(tokens("a.csv", rows + "d\ncaf\xE9,e\n", "data.on_bad_record: skip"), tokens("a.csv", rows));
}

class Folders : public DataTest {
 protected:
  // A fresh folder `set`, with a record in each file.
  void fill(const std::vector<fs::path>& names) const {
    fs::remove_all(root);
    for (const fs::path& name : names) {
      fs::create_directories((root / name).parent_path());
      folder.write(root / name,
                   name.extension() == ".csv" ? "text\nsome words\n" : R"({"text": "some words"})");
    }
  }

  // "the training files | the validation files"
  std::string chosen(const std::string& settings = "") const {
    const data::FileList list = data::list_files(root, config(settings).data, data::Use::both);
    return data::name_files(list.taken, root) + " | " + data::name_files(list.validation, root);
  }

  const fs::path root = folder.path() / "set";
};

TEST_F(Folders, ADownloadIsReadByItsSplitsAndWithoutItsCard) {
  fill({"README.md", "data/train-00000-of-00002.jsonl", "data/train-00001-of-00002.csv", "data/dev.jsonl",
        "data/test-0.jsonl", "data/latest.jsonl", "dataset_infos.json"});
  EXPECT_EQ(chosen(), "data/train-00000-of-00002.jsonl, data/train-00001-of-00002.csv | data/dev.jsonl");
  const std::string settings = "data: {train: set, sequence: 4}";
  const auto dataset = open(settings);
  EXPECT_EQ(dataset->account().training.tally.tokens, 22);
  EXPECT_EQ(text_of(without_gaps(all_validation(*dataset).targets)), "ome words\n");
  log_account(*dataset, config(settings), 1);
  EXPECT_THAT(log.text(),
              HasSubstr("its train split; validates on 1 file (22 B), its validation split; left 4 files"));
  EXPECT_THAT(open("data.validation: set")->account().validation.files,
              testing::ElementsAre(root / "data/dev.jsonl"));
  EXPECT_EQ(data::name_files(data::list_files(root / "**/*").left, root), "README.md, dataset_infos.json");

  fill({"README.md", "train.jsonl.xz"});
  EXPECT_THAT(input_error_of([&] { chosen(); }), HasSubstr("but README.md and train.jsonl.xz"));
}

TEST_F(Folders, AFolderOfTextsKeepsThemAll) {
  fill({"README.md", "guide.md"});
  EXPECT_EQ(chosen(), "README.md, guide.md | ");
  fill({"night train.txt", "the test.txt", "verses.txt"});
  folder.write(root / "index.csv", "file,title\na,b\n");
  folder.write(root / "settings.json", "{\n\"a\": 1}");
  EXPECT_EQ(chosen(), "night train.txt, the test.txt, verses.txt | ");
  fill({"train.bin", "val.bin", "meta.pkl"});
  EXPECT_EQ(chosen(), "train.bin | val.bin");
}

TEST_F(Folders, OneOfSeveralSubsetsMustBeNamed) {
  fill({"en/train.jsonl", "en/valid.jsonl", "de/train/0.jsonl"});
  EXPECT_THAT(input_error_of([&] { chosen(); }),
              HasSubstr("data.subset must name one of the folder's subsets: de, en"));
  EXPECT_THAT(input_error_of([&] { chosen("data.subset: fr"); }), HasSubstr("subsets: de, en"));
  EXPECT_EQ(chosen("data.subset: en"), "en/train.jsonl | en/valid.jsonl");
  EXPECT_THAT(error_of("data: {train: set/de, subset: en}"),
              HasSubstr("no folder of the data has such a subset"));
}

TEST_F(Folders, TheCardNamesSubsetsAndSplits) {
  fill({"a/1.jsonl", "a/2.jsonl", "b.jsonl", "c/3.jsonl"});
  folder.write("outside.jsonl", "");
  folder.write(root / "README.md", R"(---
license: mit
configs:
- config_name: first
  data_files:
  - {split: train_extra, path: b.jsonl}
  - {split: train, path: [a/*, ../outside.jsonl]}
  - split: validation
    path: c/**
- config_name: second
  data_dir: ./
  data_files: b.jsonl
- config_name: not downloaded
  data_files: d/*
tags: [x]
---
# Card
)");
  EXPECT_THAT(input_error_of([&] { chosen(); }), testing::EndsWith("subsets: first, second"));
  EXPECT_EQ(chosen("data.subset: first"), "a/1.jsonl, a/2.jsonl | c/3.jsonl");
  EXPECT_EQ(chosen("data.subset: second"), "b.jsonl | ");
}

TEST_F(Folders, OfASavedDataSetOnlyTheListedFilesAreData) {
  fill({"dataset_dict.json", "train/data-0.arrow", "train/cache-1.arrow", "train/dataset_info.json",
        "test/data-0.arrow"});
  folder.write(root / "train/state.json", R"({"_data_files": [{"filename": "data-0.arrow"}]})");
  EXPECT_EQ(chosen(), "train/data-0.arrow | ");
  fs::remove(root / "train/data-0.arrow");
  EXPECT_THAT(input_error_of([&] { chosen(); }),
              AllOf(HasSubstr("state.json"), HasSubstr("data-0.arrow is missing")));
}

}  // namespace
}  // namespace quaver::test
