#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace quaver {

// The ids that objectives and documents need. A tokenizer has those that its vocabulary defines.
struct SpecialTokens {
  std::optional<std::int32_t> bos, eos, pad, cls, sep, mask;
  std::vector<std::int32_t> sentinels;  // <extra_id_0>, <extra_id_1>, ...
};

// A place where a text may be split: its ids are those of text[0, end), then those of text[resume, ...).
// `resume` lies one past `end` for tokenizers that put the space in between back themselves.
struct TextCut {
  std::size_t end = 0;
  std::size_t resume = 0;
};

struct TokenizerFile {
  std::string name;  // without a folder: tokenizer.json, tokenizer_config.json, ...
  std::string bytes;
};

// All methods may be called from several threads at once.
class Tokenizer {
 public:
  // No UTF-8 has this byte.
  static constexpr char kEscape = '\xFF';

  virtual ~Tokenizer() = default;

  // Appends the ids of `text`, with no template around them. A tokenizer from a file reads
  // ill-formed UTF-8 as U+FFFD.
  virtual void encode(std::string_view text, std::vector<std::int32_t>& ids) const = 0;
  // The ids of `text` inside the tokenizer's template: [CLS] text [SEP], <s> text, text </s>.
  virtual std::vector<std::int32_t> encode_with_template(std::string_view text) const = 0;
  // What that template puts before the text.
  virtual std::span<const std::int32_t> opening() const = 0;

  // Control tokens are those that the files call special, such as <|im_end|>.
  virtual bool is_control(std::int32_t id) const = 0;
  // Puts kEscape inside each one that `text` spells, and counts them.
  virtual std::int64_t escape_controls(std::string& text) const = 0;
  // As `encode`, but a token with kEscape inside is plain text. The byte itself gets no id.
  virtual void encode_escaped(std::string_view text, std::vector<std::int32_t>& ids) const = 0;

  // An id that the vocabulary lacks is written as <|id|>.
  virtual std::string decode(std::span<const std::int32_t> ids) const = 0;

  virtual std::int64_t vocab_size() const = 0;
  virtual const SpecialTokens& special() const = 0;
  // Differs between tokenizers that may give different ids.
  virtual std::uint64_t fingerprint() const = 0;

  // A cut with `end` at `from` or soon after. `text` may be any window of a longer text: the cut holds
  // whatever precedes and follows, and so keeps some 100 bytes away from the window's ends. Most
  // tokenizers cut between any two words; some never do.
  virtual std::optional<TextCut> find_cut(std::string_view text, std::size_t from) const = 0;
  // What the tokenizer was read from. A folder with these files loads as the same tokenizer. The byte
  // tokenizer has none.
  virtual std::span<const TokenizerFile> files() const = 0;
};

// The ids that the byte tokenizer adds after its 256.
enum class ByteSpecials : std::uint8_t {
  none,
  masking,  // pad, cls, sep, mask
  spans,    // pad, eos and the sentinels
};

// `name` is "bytes", a tokenizer.json, a SentencePiece model or a folder with one.
std::unique_ptr<Tokenizer> load_tokenizer(const std::string& name,
                                          ByteSpecials specials = ByteSpecials::none);

bool has_tokenizer(const std::string& folder);

}  // namespace quaver
