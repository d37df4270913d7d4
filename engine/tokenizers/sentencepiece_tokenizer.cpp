#include <sentencepiece_processor.h>

#include "core/error.h"
#include "engine/io/json_tree.h"
#include "engine/tokenizers/file_tokenizer.h"
#include "engine/tokenizers/special_tokens.h"
#include "engine/tokenizers/unicode.h"

namespace quaver::tokenizers {
namespace {

constexpr std::int64_t kMaxSentinels = 10'000;

std::optional<std::int32_t> if_enabled(int id) { return id >= 0 ? std::optional(id) : std::nullopt; }

// A SentencePiece model with what `transformers` puts around it: added tokens, control tokens that may be
// spelled in the text, T5's sentinels and a template.
class SentencePieceTokenizer final : public FileTokenizer {
 public:
  explicit SentencePieceTokenizer(Source source) : FileTokenizer(std::move(source)) {
    check(model_.LoadFromSerializedProto(source_.files.front().bytes), "not a SentencePiece model");
    for (int id = 0; id < model_.GetPieceSize(); ++id) {
      const std::string& piece = model_.IdToPiece(id);
      if (!is_valid_utf8(piece)) throw InputError("{}: piece {} is not UTF-8", source_.path.string(), id);
      vocabulary_.add(piece, id);
      if (model_.IsControl(id) || model_.IsUnknown(id))
        add_token({.content = piece, .id = id, .is_control = true});
    }
    has_pieces_across_words_ = vocabulary_.has_token_across_words();

    const JsonValue settings = source_.json("tokenizer_config.json");
    const std::int64_t sentinels =
        settings["extra_ids"] ? settings["extra_ids"].integer(0, kMaxSentinels) : 0;
    for (std::int64_t index = sentinels - 1; index >= 0; --index) {
      const std::string content = fmt::format("<extra_id_{}>", index);
      add_token({.content = content,
                 .id = vocabulary_.find(content).value_or(vocabulary_.size()),
                 .is_control = true});
    }
    for (AddedToken& token : added_by_settings()) add_token(std::move(token));

    set_special(find_special_tokens(source_, vocabulary_,
                                    {.bos = if_enabled(model_.bos_id()),
                                     .eos = if_enabled(model_.eos_id()),
                                     .pad = if_enabled(model_.pad_id())}));
    // Llama's "<s> text" where there is a start token, and else T5's "text </s>".
    if (special_.bos && settings["add_bos_token"].boolean_or(true)) template_.before = {*special_.bos};
    if (special_.eos && settings["add_eos_token"].boolean_or(!special_.bos))
      template_.after = {*special_.eos};
  }

  std::string decode(std::span<const std::int32_t> ids) const override {
    std::string text;
    std::vector<int> run;
    const auto end_run = [&] {
      std::string part;
      check(model_.Decode(run, &part), "cannot decode");
      text += part;
      run.clear();
    };
    for (const std::int32_t id : ids) {
      if (is_plain_piece(id)) {
        run.push_back(id);
      } else {
        end_run();
        text += token_or_number(id);
      }
    }
    end_run();
    return text;
  }

 private:
  void check(const sentencepiece::util::Status& status, std::string_view what) const {
    if (!status.ok()) throw InputError("{}: {} ({})", source_.path.string(), what, status.message());
  }

  void add_token(AddedToken token) {
    vocabulary_.add(token.content, token.id);
    if (token.is_control) controls_.add(token.content, token.id);
    added_.add(std::move(token));
  }

  bool is_plain_piece(std::int32_t id) const {
    return id >= 0 && id < model_.GetPieceSize() && !model_.IsControl(id) && !model_.IsUnknown(id) &&
           token_or_number(id) == model_.IdToPiece(id);
  }

  void encode_valid(std::string_view text, std::string_view escape,
                    std::vector<std::int32_t>& ids) const override {
    const auto encode_part = [&](std::string_view part, bool) {
      std::vector<int> pieces;
      const std::string plain = escape.empty() ? "" : without(part, escape);
      check(model_.Encode(escape.empty() ? part : plain, &pieces), "cannot encode");
      ids.insert(ids.end(), pieces.begin(), pieces.end());
      if (!escape.empty()) spell_out_controls(plain, ids.size() - pieces.size(), ids);
    };
    added_.split(text, encode_part, [&](std::int32_t id) { ids.push_back(id); });
  }

  // The ids. If pieces span words, text far away may change them, so the end of the text is marked too.
  std::string outline(std::string_view text) const override {
    std::vector<std::int32_t> ids;
    encode_valid(text, {}, ids);
    std::string units;
    for (const std::int32_t id : ids) units += fmt::format("{} ", id);
    return has_pieces_across_words_ ? units + '|' : units;
  }

  std::size_t longest_added_token() const override { return added_.longest(); }

  sentencepiece::SentencePieceProcessor model_;
  AddedTokenFinder added_;
  bool has_pieces_across_words_ = false;
};

}  // namespace

std::unique_ptr<Tokenizer> make_sentencepiece_tokenizer(Source source) {
  return std::make_unique<SentencePieceTokenizer>(std::move(source));
}

}  // namespace quaver::tokenizers
