#pragma once

#include <bitset>
#include <functional>

#include "engine/io/json_value.h"
#include "engine/tokenizers/byte_trie.h"

namespace quaver::tokenizers {

// A token that is found in the text before the model sees it.
struct AddedToken {
  static AddedToken read(const JsonValue& json, std::int32_t id);

  std::string content;
  std::int32_t id = 0;
  bool takes_space_before = false;
  bool takes_space_after = false;
  bool single_word = false;  // not inside a word
  bool normalized = false;   // found after normalization, not before
  bool is_control = false;
};

class AddedTokenFinder {
 public:
  using TextSink = std::function<void(std::string_view text, bool starts_text)>;
  using IdSink = std::function<void(std::int32_t id)>;

  void add(AddedToken token);
  std::size_t longest() const { return longest_; }

  // Passes on the tokens in `text`, leftmost and then longest, and the non-empty texts between them.
  void split(std::string_view text, const TextSink& emit_text, const IdSink& emit_id) const;

 private:
  std::vector<AddedToken> tokens_;
  ByteTrie indices_;
  std::bitset<256> first_bytes_;
  std::size_t longest_ = 0;
};

}  // namespace quaver::tokenizers
