#include <gmock/gmock.h>
#include <sentencepiece_processor.h>
#include <sentencepiece_trainer.h>

#include "tests/support/support.h"
#include "tests/tokenizers/samples.h"

namespace quaver::test {
namespace {

using testing::HasSubstr;

const Strings kWords{" the", " quick", " brown", " fox", " jumps", "ing",
                     "ed",   " über",  ",",      ".",    " 中",    "文"};

// Trains a model with the library, and leaves it in `folder` as tokenizer.model.
void train_sentencepiece(const TempFolder& folder, const std::string& options) {
  std::mt19937 random(1);
  std::string lines;
  for (int line = 0; line < 200; ++line) lines += random_text(random, kWords, 10) + '\n';
  const auto status = sentencepiece::SentencePieceTrainer::Train(fmt::format(
      "--input={} --model_prefix={} --minloglevel=2 --num_threads=1 --hard_vocab_limit=false {}",
      folder.write("lines.txt", lines).string(), (folder.path() / "tokenizer").string(), options));
  ASSERT_TRUE(status.ok()) << status.message();
}

std::unique_ptr<Tokenizer> load_copy(const Tokenizer& tokenizer) {
  const TempFolder copy;
  for (const TokenizerFile& file : tokenizer.files()) copy.write(file.name, file.bytes);
  return load_tokenizer(copy.path());
}

TEST(TokenizerFolder, FindsUsualNamesInTheVocabulary) {
  const SpecialTokens special = from_members(word_piece_members())->special();
  EXPECT_EQ(special.pad, 0);
  EXPECT_EQ(special.cls, 2);
  EXPECT_EQ(special.sep, 3);
  EXPECT_EQ(special.mask, 4);
  EXPECT_FALSE(special.eos);
  EXPECT_EQ(from_members(byte_level_members())->special().eos, 260);
}

TEST(TokenizerFolder, BuildsWordPieceFromAListOfWords) {
  const TempFolder folder;
  folder.write("vocab.txt", "[PAD]\r\n[UNK]\r\n[CLS]\r\n[SEP]\r\n[MASK]\r\nun\r\n##do\r\nÚn\r\n!\r\n");
  const auto uncased = load_tokenizer(folder.path());
  EXPECT_EQ(uncased->encode_with_template("Úndo! [MASK] x"), Ids({2, 5, 6, 8, 4, 1, 3}));
  EXPECT_EQ(uncased->special().pad, 0);
  EXPECT_EQ(load_copy(*uncased)->fingerprint(), uncased->fingerprint());
  folder.write("tokenizer_config.json", R"({"do_lower_case": false})");
  EXPECT_EQ(encoded(*load_tokenizer(folder.path()), "Úndo"), Ids({7, 6}));
  folder.write("vocab.txt", "a\nb\n");
  EXPECT_THAT(input_error_of([&] { load_tokenizer(folder.path()); }),
              HasSubstr("vocab.txt: a WordPiece vocabulary needs the line [UNK]"));
}

TEST(TokenizerFolder, AnEscapedControlTokenIsPlainTextInEveryKindOfModel) {
  const TempFolder trained;
  train_sentencepiece(trained, "--vocab_size=300 --byte_fallback=true");
  std::vector<std::pair<std::unique_ptr<Tokenizer>, std::string>> cases;
  cases.emplace_back(from_members(byte_level_members()), "<|endoftext|>");
  cases.emplace_back(from_members(byte_fallback_members()), "<s>");
  cases.emplace_back(from_members(word_piece_members()), "[MASK]");
  cases.emplace_back(load_tokenizer(trained.path()), "</s>");
  cases.emplace_back(load_tokenizer("bytes", ByteSpecials::spans), "</s>");
  for (const auto& [tokenizer, token] : cases) {
    const auto is_control = [&owner = tokenizer](int32_t id) { return owner->is_control(id); };
    std::string text = "a " + token + " b";
    EXPECT_EQ(std::ranges::count_if(encoded(*tokenizer, text), is_control), 1) << token;
    EXPECT_EQ(tokenizer->escape_controls(text), 1);
    Ids ids;
    tokenizer->encode_escaped(text, ids);
    EXPECT_EQ(std::ranges::count_if(ids, is_control), 0) << token;
    if (token != "[MASK]") {
      EXPECT_EQ(tokenizer->decode(ids), "a " + token + " b");
    }
  }
}

TEST(TokenizerFolder, PrefersSettingsAndKeepsThemInItsFiles) {
  const TempFolder folder;
  folder.write("tokenizer.json", '{' + byte_level_members() + '}');
  const std::uint64_t bare = load_tokenizer(folder.path())->fingerprint();
  folder.write("tokenizer_config.json", R"({"bos_token": null, "eos_token": {"content": "<end>"},
      "added_tokens_decoder": {"261": {"content": "<end>"}}})");
  folder.write("special_tokens_map.json", R"({"eos_token": "a", "mask_token": "b"})");
  folder.write("config.json",
               R"({"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": [34, 4], "sep_token_id": 999})");

  const auto original = load_tokenizer(folder.path() / "tokenizer.json");
  const auto copy = load_copy(*original);
  for (const Tokenizer* tokenizer : {original.get(), copy.get()}) {
    EXPECT_FALSE(tokenizer->special().bos);
    EXPECT_EQ(tokenizer->special().eos, 261);
    EXPECT_EQ(tokenizer->special().mask, 'b');
    EXPECT_EQ(tokenizer->special().pad, '"');
    EXPECT_FALSE(tokenizer->special().sep);
    EXPECT_EQ(encoded(*tokenizer, "a<end>"), (Ids{'a', 261}));
  }
  EXPECT_EQ(copy->fingerprint(), original->fingerprint());
  EXPECT_NE(bare, original->fingerprint());
}

TEST(TokenizerFolder, IgnoresTheNeighboursOfAFileWithAnotherName) {
  const TempFolder folder;
  folder.write("tokenizer_config.json", R"({"eos_token": "a"})");
  const auto tokenizer = load_tokenizer(folder.write("mine.json", '{' + byte_level_members() + '}'));
  EXPECT_EQ(tokenizer->special().eos, 260);
  EXPECT_EQ(load_copy(*tokenizer)->fingerprint(), tokenizer->fingerprint());
}

TEST(TokenizerFolder, NamesWhatIsWrong) {
  const TempFolder folder;
  const auto error_of = [](const std::filesystem::path& path) {
    return input_error_of([&] { load_tokenizer(path); });
  };
  EXPECT_THAT(error_of(folder.path() / "gpt2"), HasSubstr("gpt2: no such file or folder"));
  EXPECT_THAT(error_of(folder.path()), HasSubstr("the folder has no tokenizer.json"));
  EXPECT_THAT(error_of(folder.write("a.model", "words")), HasSubstr("a.model: not a SentencePiece model"));
  EXPECT_THAT(error_of(folder.write("b.model", "version https://git-lfs.github.com/spec/v1\n")),
              HasSubstr("Git LFS"));
  std::filesystem::resize_file(folder.write("huge.json", "{"), (256 << 20) + 1);
  EXPECT_THAT(error_of(folder.path() / "huge.json"), HasSubstr("256"));
  folder.write("tokenizer.json", '{' + byte_level_members() + '}');
  folder.write("tokenizer_config.json", R"({"eos_token": "<end>"})");
  EXPECT_THAT(error_of(folder.path()),
              HasSubstr(R"(tokenizer_config.json: eos_token: "<end>" is not in the vocabulary)"));
}

TEST(SentencePiece, WrapsTheLibraryAsLlamaDoes) {
  const TempFolder folder;
  train_sentencepiece(folder,
                      "--model_type=bpe --vocab_size=320 --byte_fallback=true "
                      "--normalization_rule_name=identity --remove_extra_whitespaces=false");
  sentencepiece::SentencePieceProcessor library;
  ASSERT_TRUE(library.Load((folder.path() / "tokenizer.model").string()).ok());
  const auto tokenizer = load_tokenizer(folder.path());

  const std::string text = "the  quick ☃ fox.";
  Ids expected = library.EncodeAsIds(text);
  EXPECT_EQ(tokenizer->decode(expected), text);
  expected.insert(expected.begin(), library.bos_id());
  expected.push_back(library.eos_id());
  EXPECT_EQ(tokenizer->encode_with_template(text + "</s>"), expected);
  EXPECT_EQ(tokenizer->decode(Ids{library.eos_id(), 9999}), "</s><|9999|>");
  EXPECT_EQ(encoded(*tokenizer, "a\xFF"), library.EncodeAsIds("a\uFFFD"));
  EXPECT_EQ(encoded(*load_copy(*tokenizer), text), library.EncodeAsIds(text));

  std::mt19937 random(2);
  EXPECT_GT(expect_cuts_keep_ids(*tokenizer, random_text(random, kWords, 2000)), 50);
}

TEST(SentencePiece, AddsSentinelsAsT5Does) {
  const TempFolder folder;
  train_sentencepiece(folder, "--vocab_size=50 --pad_id=0 --eos_id=1 --unk_id=2 --bos_id=-1");
  const auto size = static_cast<std::int32_t>(load_tokenizer(folder.path())->vocab_size());
  folder.write("tokenizer_config.json", R"({"extra_ids": 3})");
  const auto tokenizer = load_tokenizer(folder.path());
  EXPECT_EQ(tokenizer->special().sentinels, (Ids{size + 2, size + 1, size}));
  EXPECT_EQ(tokenizer->special().pad, 0);
  EXPECT_EQ(tokenizer->encode_with_template("<extra_id_0>"), (Ids{size + 2, 1}));
}

}  // namespace
}  // namespace quaver::test
