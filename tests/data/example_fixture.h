#pragma once

#include <fmt/format.h>

#include "engine/data/show.h"
#include "engine/io/json.h"
#include "tests/data/data_fixture.h"

namespace quaver::test {

// Reads records with a small tokenizer of Llama 2's design, in the folder `words`.
class ExampleTest : public DataTest {
 protected:
  static constexpr int32_t kStart = 256, kEnd = 257, kTurn = 258, kTurnEnd = 259, kPad = 260, kSpace = 261;
  static constexpr int32_t kNo = 264, kSpaceNo = 265;

  ExampleTest() { write_tokenizer(false); }

  // A byte's id is its value. The template is "<s> text", and if `closes`, "<s> text </s>".
  void write_tokenizer(bool closes) const {
    Json vocab;
    for (int byte = 0; byte < 256; ++byte) vocab[fmt::format("<0x{:02X}>", byte)] = byte;
    Json added = Json::array();
    for (const char* token : {"<s>", "</s>", "<|im_start|>", "<|im_end|>", "<pad>"}) {
      added.push_back({{"id", vocab.size()}, {"content", token}, {"special", true}});
      vocab.emplace(token, vocab.size());
    }
    for (const char* token : {"▁", "n", "o", "no", "▁no"}) vocab.emplace(token, vocab.size());
    std::filesystem::create_directories(folder.path() / "words");
    folder.write("words/tokenizer.json", R"({"added_tokens": )" + added.dump() + R"(,
      "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false},
      "post_processor": {"type": "TemplateProcessing",
        "special_tokens": {"<s>": {"ids": [256]}, "</s>": {"ids": [257]}},
        "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}})" +
                                             (closes ? R"(, {"SpecialToken": {"id": "</s>"}})" : "") + R"(]},
      "decoder": {"type": "Sequence", "decoders": [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"}]},
      "model": {"type": "BPE", "byte_fallback": true, "merges": ["n o", "▁ no"], "vocab": )" +
                                             vocab.dump() + "}}");
  }

  static std::string settings_of(const std::string& more) {
    return "data.validation: a.jsonl, data.tokenizer: words, data.sequence: 1000, " + more;
  }

  // The first sample that `lines` make.
  ShownSample sample(const std::string& lines, const std::string& more = "") const {
    folder.write("a.jsonl", lines);
    const Config settings = config(settings_of(more));
    return show_sample(open_dataset(settings)->validation(0, 1), *load_tokenizer(settings));
  }
  std::string shown(const std::string& lines, const std::string& more = "") const {
    return sample(lines, more).text;
  }
  std::string refusal(const std::string& lines, const std::string& more = "") const {
    return input_error_of([&] { sample(lines, more); });
  }
};

}  // namespace quaver::test
