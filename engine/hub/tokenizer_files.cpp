#include "engine/hub/tokenizer_files.h"

#include <algorithm>

#include "engine/io/json.h"
#include "engine/tokenizers/unicode.h"

namespace quaver {
namespace {

constexpr int32_t kByteCount = 256;

std::string text_of(const Tokenizer& tokenizer, int32_t id) { return tokenizer.decode(std::span(&id, 1)); }

// [CLS] A [SEP] B [SEP], or A </s> B </s>.
Json byte_template(const Tokenizer& tokenizer) {
  const SpecialTokens& special = tokenizer.special();
  const std::optional<int32_t> closing = special.sep ? special.sep : special.eos;
  if (!closing) return nullptr;
  Json tokens;
  const auto token_item = [&](int32_t id, int type) {
    const std::string name = text_of(tokenizer, id);
    tokens[name] = {{"id", name}, {"ids", {id}}, {"tokens", {name}}};
    return Json{{"SpecialToken", {{"id", name}, {"type_id", type}}}};
  };
  const auto with_text = [&](Json items, const char* name, int type) {
    items.push_back({{"Sequence", {{"id", name}, {"type_id", type}}}});
    items.push_back(token_item(*closing, type));
    return items;
  };
  const Json single =
      with_text(special.cls ? Json::array({token_item(*special.cls, 0)}) : Json::array(), "A", 0);
  const Json pair = with_text(single, "B", special.cls ? 1 : 0);
  return {{"type", "TemplateProcessing"}, {"single", single}, {"pair", pair}, {"special_tokens", tokens}};
}

std::string byte_tokenizer_json(const Tokenizer& tokenizer) {
  Json vocab;
  for (int32_t id = 0; id < kByteCount; ++id) {
    std::string spelling;
    tokenizers::append_byte_spelling(spelling, text_of(tokenizer, id));
    vocab[spelling] = id;
  }
  Json added = Json::array();
  for (int32_t id = kByteCount; id < tokenizer.vocab_size(); ++id) {
    added.push_back({{"id", id},
                     {"content", text_of(tokenizer, id)},
                     {"special", true},
                     {"normalized", false},
                     {"single_word", false},
                     {"lstrip", false},
                     {"rstrip", false}});
  }
  const Json byte_level = {
      {"type", "ByteLevel"}, {"add_prefix_space", false}, {"trim_offsets", false}, {"use_regex", true}};
  const Json whole = {{"version", "1.0"},
                      {"added_tokens", added},
                      {"normalizer", nullptr},
                      {"pre_tokenizer", byte_level},
                      {"post_processor", byte_template(tokenizer)},
                      {"decoder", byte_level},
                      {"model", {{"type", "BPE"}, {"vocab", vocab}, {"merges", Json::array()}}}};
  return whole.dump(2) + '\n';
}

// Left to itself, `transformers` picks the class from the model's family, and that class rebuilds the
// tokenizer to its own design.
Json settings_for(const Tokenizer& tokenizer, TokenizerFile& main_file) {
  const SpecialTokens& special = tokenizer.special();
  Json settings = {{"tokenizer_class", "PreTrainedTokenizerFast"},
                   {"model_input_names", Json::array({"input_ids", "attention_mask"})}};
  if (special.cls) settings["model_input_names"].push_back("token_type_ids");
  if (main_file.name != "tokenizer.json") {
    settings["tokenizer_class"] = special.bos ? "LlamaTokenizer" : "T5Tokenizer";
    main_file.name = special.bos ? "tokenizer.model" : "spiece.model";
    if (special.bos) settings["add_bos_token"] = true;
    if (!special.bos) settings["extra_ids"] = special.sentinels.size();
  }
  for (const auto& [key, id] : {std::pair{"bos_token", special.bos},
                                {"eos_token", special.eos},
                                {"pad_token", special.pad},
                                {"cls_token", special.cls},
                                {"sep_token", special.sep},
                                {"mask_token", special.mask}}) {
    if (id) settings[key] = text_of(tokenizer, *id);
  }
  return settings;
}

}  // namespace

std::vector<TokenizerFile> hub_tokenizer_files(const Tokenizer& tokenizer) {
  std::vector<TokenizerFile> files(tokenizer.files().begin(), tokenizer.files().end());
  if (files.empty()) files.push_back({"tokenizer.json", byte_tokenizer_json(tokenizer)});
  auto stated = std::ranges::find(files, kTokenizerSettingsFile, &TokenizerFile::name);
  if (stated == files.end()) stated = files.insert(files.end(), {kTokenizerSettingsFile, "{}"});
  const Json given = parse_json_object(stated->bytes, kTokenizerSettingsFile);
  if (given.contains("tokenizer_class")) return files;
  Json settings = settings_for(tokenizer, files.front());
  settings.update(given);
  stated->bytes = settings.dump(2) + '\n';
  return files;
}

void pad_with_end_token(std::vector<TokenizerFile>& files, const Tokenizer& tokenizer) {
  const SpecialTokens& special = tokenizer.special();
  if (special.pad || !special.eos) return;
  std::string& bytes = std::ranges::find(files, kTokenizerSettingsFile, &TokenizerFile::name)->bytes;
  Json settings = parse_json_object(bytes, kTokenizerSettingsFile);
  settings["pad_token"] = text_of(tokenizer, *special.eos);
  bytes = settings.dump(2) + '\n';
}

bool splits_as_qwen2(const Tokenizer& tokenizer) {
  const std::span<const TokenizerFile> files = tokenizer.files();
  if (files.empty() || files.front().name != "tokenizer.json") return false;
  Json whole = parse_json_object(files.front().bytes, files.front().name);
  const auto mentions = [&](const char* stage, const char* text) {
    return whole[stage].dump().find(text) != std::string::npos;
  };
  // Its pattern takes digits one at a time.
  return mentions("normalizer", R"("NFC")") && mentions("pre_tokenizer", R"(\\p{L}+|\\p{N}| ?)") &&
         !mentions("pre_tokenizer", R"("Digits")");
}

}  // namespace quaver
