#include "tests/tokenizers/samples.h"

#include <gtest/gtest.h>

#include "engine/tokenizers/unicode.h"
#include "tests/support/support.h"

namespace quaver::test {

const char* const kLlama3Splitter =
    R"({"type": "Split", "behavior": "Isolated", "pattern": {"Regex": "(?i:'s|'t|'re|'ve|'m|'ll|'d)|)"
    R"([^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}{1,3}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"}})";

std::string vocab_json(const Strings& tokens) {
  std::string json;
  for (std::size_t id = 0; id < tokens.size(); ++id) {
    json += fmt::format("{}\"{}\": {}", id == 0 ? "" : ", ", tokens[id], id);
  }
  return '{' + json + '}';
}

std::unique_ptr<Tokenizer> from_members(const std::string& members) {
  const TempFolder folder;
  return load_tokenizer(folder.write("tokenizer.json", '{' + members + '}'));
}

std::string byte_level_members(const std::string& splitter) {
  Strings tokens;
  for (int byte = 0; byte < 256; ++byte) {
    std::string& token = tokens.emplace_back(byte == '"' || byte == '\\' ? "\\" : "");
    tokenizers::append_byte_spelling(token, std::string(1, static_cast<char>(byte)));
  }
  tokens.insert(tokens.end(), {"Ġt", "he", "Ġthe", "ĊĊ"});
  return R"("added_tokens": [{"id": 260, "content": "<|endoftext|>"}], "decoder": {"type": "ByteLevel"},
      "pre_tokenizer": {"type": "Sequence", "pretokenizers": [)" +
         (splitter.empty() ? "" : splitter + ',') +
         R"({"type": "ByteLevel", "add_prefix_space": false, "use_regex": )" +
         (splitter.empty() ? "true" : "false") +
         R"(}]}, "model": {"merges": ["Ġ t", "h e", "Ġt he", "Ċ Ċ"], "vocab": )" + vocab_json(tokens) + '}';
}

std::string byte_fallback_members() {
  Strings tokens;
  for (int byte = 0; byte < 256; ++byte) tokens.push_back(fmt::format("<0x{:02X}>", byte));
  tokens.insert(tokens.end(), {"<unk>", "<s>", "▁", "a", "b", "▁a", "ab", "▁▁", "▁ab"});
  return R"("added_tokens": [{"id": 257, "content": "<s>"}],
      "normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"},
          {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
      "post_processor": {"type": "TemplateProcessing", "special_tokens": {"<s>": {"ids": [257]}},
          "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]},
      "decoder": {"type": "Sequence", "decoders": [{"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
          {"type": "ByteFallback"}, {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
      "model": {"type": "BPE", "unk_token": "<unk>", "byte_fallback": true, "fuse_unk": true,
          "merges": [["▁", "a"], ["a", "b"], ["▁a", "b"], ["▁", "▁"]], "vocab": )" +
         vocab_json(tokens) + '}';
}

std::string word_piece_members() {
  return R"("added_tokens": [{"id": 4, "content": "[MASK]"}], "normalizer": {"type": "BertNormalizer"},
      "pre_tokenizer": {"type": "BertPreTokenizer"}, "decoder": {"type": "WordPiece"},
      "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
      "model": {"unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 8, "vocab": )" +
         vocab_json({"[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "un", "##do", "##ing", "do", "a", "##b",
                     "!", "中"}) +
         '}';
}

std::string unigram_members() {
  return R"("added_tokens": [{"id": 8, "content": "<extra_id_1>"}, {"id": 9, "content": "<extra_id_0>"}],
      "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"},
          {"type": "Metaspace", "replacement": "▁", "add_prefix_space": true}]},
      "post_processor": {"type": "TemplateProcessing", "special_tokens": {"</s>": {"ids": [1]}},
          "single": [{"Sequence": {"id": "A"}}, {"SpecialToken": {"id": "</s>"}}]},
      "decoder": {"type": "Metaspace", "replacement": "▁"},
      "model": {"unk_id": 2, "vocab": [["<pad>", 0], ["</s>", 0], ["<unk>", 0], ["▁", -1], ["a", -3], ["b", -3],
          ["▁a", -2], ["ab", -2.5]]})";
}

Ids encoded(const Tokenizer& tokenizer, std::string_view text) {
  Ids ids;
  tokenizer.encode(text, ids);
  return ids;
}

std::string random_text(std::mt19937& random, const Strings& fragments, int count) {
  std::string text;
  for (int index = 0; index < count; ++index) text += fragments[random() % fragments.size()];
  return text;
}

int expect_cuts_keep_ids(const Tokenizer& tokenizer, std::string_view text) {
  const Ids whole = encoded(tokenizer, text);
  Ids pieces;
  int cuts = 0;
  for (; const std::optional<TextCut> cut = tokenizer.find_cut(text, 0); ++cuts) {
    tokenizer.encode(text.substr(0, cut->end), pieces);
    text.remove_prefix(cut->resume);
  }
  tokenizer.encode(text, pieces);
  EXPECT_EQ(pieces, whole);
  return cuts;
}

}  // namespace quaver::test
