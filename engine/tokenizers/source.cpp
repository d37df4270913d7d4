#include "engine/tokenizers/source.h"

#include <algorithm>
#include <array>

#include "engine/io/file.h"
#include "engine/io/text.h"
#include "engine/tokenizers/own_template.h"
#include "engine/tokenizers/word_list.h"

namespace quaver::tokenizers {
namespace {

namespace fs = std::filesystem;

// In order of preference.
constexpr std::string_view kWordListName = "vocab.txt";
constexpr std::array<std::string_view, 4> kModelNames{Source::kJsonName, "tokenizer.model", "spiece.model",
                                                      kWordListName};
constexpr std::array<std::string_view, 5> kSettingsNames{"tokenizer_config.json", "special_tokens_map.json",
                                                         "added_tokens.json", kTemplateFile,
                                                         kTrainedTemplateFile};

bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

fs::path model_file(const fs::path& path) {
  std::error_code ignored;
  if (!is_present(path)) {
    throw InputError(
        "{}: no such file or folder; a tokenizer is \"bytes\", a tokenizer.json, a SentencePiece "
        "model, a folder with one, or a hub name that `hf download` has fetched",
        path.string());
  }
  if (!fs::is_directory(path, ignored)) return path;
  if (const std::optional<fs::path> file = Source::find_in(path)) return *file;
  throw InputError("{}: the folder has no tokenizer.json, tokenizer.model, spiece.model or vocab.txt",
                   path.string());
}

}  // namespace

std::optional<fs::path> Source::find_in(const fs::path& folder) {
  for (const std::string_view name : kModelNames) {
    if (is_present(folder / name)) return folder / name;
  }
  return std::nullopt;
}

Source Source::read(const fs::path& path) {
  Source source{.path = model_file(path)};
  std::string bytes = read_whole_file(source.path, kMaxFileBytes);
  if (bytes.starts_with("version https://git-lfs")) {
    throw InputError("{}: this is a Git LFS pointer; `git lfs pull` fetches the file", source.path.string());
  }
  const std::string name = source.path.filename().string();
  if (std::ranges::find(kModelNames, name) == kModelNames.end()) {
    const bool is_json = source.path.extension() == ".json" || bytes.starts_with('{');
    source.files.push_back({std::string(kModelNames[is_json ? 0 : 1]), std::move(bytes)});
    return source;
  }
  source.files.push_back({name, std::move(bytes)});
  const fs::path folder = source.path.parent_path();
  for (const std::string_view settings : kSettingsNames) {
    if (!is_present(folder / settings)) continue;
    source.files.push_back({std::string(settings), read_whole_file(folder / settings, kMaxFileBytes)});
  }
  const auto usual = std::ranges::find(source.files, kTemplateFile, &TokenizerFile::name);
  const fs::path for_tools = folder / "additional_chat_templates/tool_use.jinja";
  if (usual != source.files.end() && is_present(for_tools))
    usual->bytes = joined_templates(usual->bytes, read_whole_file(for_tools, kMaxFileBytes));
  if (is_present(folder / "config.json"))
    source.model_config = read_whole_file(folder / "config.json", kMaxFileBytes);
  if (name == kWordListName) {
    const std::string words = decode_text(source.files.front().bytes, source.path.string());
    source.files.front() = {
        std::string(kJsonName),
        json_of_word_list(words, source.json("tokenizer_config.json"), source.path.string())};
  }
  return source;
}

JsonValue Source::json(std::string_view name) const {
  const auto file = std::ranges::find(files, name, &TokenizerFile::name);
  std::string_view text = name == "config.json" ? model_config : std::string_view();
  if (file != files.end()) {
    text = file->bytes;
  } else if (text.empty()) {
    text = "{}";
  }
  return JsonValue::parse(text, (file == files.begin() ? path : path.parent_path() / name).string());
}

}  // namespace quaver::tokenizers
