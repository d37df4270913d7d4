#pragma once

#include <random>

#include "engine/tokenizers/tokenizer.h"

// Small tokenizers and texts for the tests.
namespace quaver::test {

using Ids = std::vector<std::int32_t>;
using Strings = std::vector<std::string>;

// {"a": 0, "b": 1, ...}, from tokens that need no escapes.
std::string vocab_json(const Strings& tokens);

// Loads the tokenizer.json with these members.
std::unique_ptr<Tokenizer> from_members(const std::string& members);

// A byte-level BPE whose ids are the bytes' values, then " t", "he", " the", "\n\n" and "<|endoftext|>".
// `splitter` is a pre-tokenizer to run instead of GPT-2's pattern.
std::string byte_level_members(const std::string& splitter = "");
extern const char* const kLlama3Splitter;
// Llama 2's design. The ids are the 256 fallback bytes, then <unk>, <s>, ▁, a, b, ▁a, ab, ▁▁ and ▁ab.
std::string byte_fallback_members();
// BERT's design. The ids are [PAD], [UNK], [CLS], [SEP], [MASK], un, ##do, ##ing, do, a, ##b, ! and 中.
std::string word_piece_members();
// T5's design. The ids are <pad>, </s>, <unk>, ▁, a, b, ▁a, ab, <extra_id_1> and <extra_id_0>.
std::string unigram_members();

Ids encoded(const Tokenizer& tokenizer, std::string_view text);
std::string random_text(std::mt19937& random, const Strings& fragments, int count);

// Encodes `text` in as many pieces as find_cut allows, and expects the ids of the whole. Returns the cuts.
int expect_cuts_keep_ids(const Tokenizer& tokenizer, std::string_view text);

}  // namespace quaver::test
