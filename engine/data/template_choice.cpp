#include "engine/data/template_choice.h"

#include "engine/config/record_keys.h"
#include "engine/config/settings.h"
#include "engine/data/chat_formats.h"
#include "engine/hub/model_folder.h"
#include "engine/io/text.h"
#include "engine/tokenizers/jinja.h"
#include "engine/tokenizers/own_template.h"

namespace quaver::data {
namespace {

std::string today() {
  const std::time_t now = std::time(nullptr);
  std::tm fields{};
  localtime_r(&now, &fields);
  return fmt::format("{:04}-{:02}-{:02}", fields.tm_year + 1900, fields.tm_mon + 1, fields.tm_mday);
}

}  // namespace

std::optional<std::string> chosen_template(const DataConfig& data, Task task, const Tokenizer& tokenizer) {
  if (data.chat_template) return read_text(*data.chat_template, JinjaTemplate::kMostBytes);
  if (data.chat_format != ChatFormat::automatic || task == Task::hidden_spans) return std::nullopt;
  return own_template(tokenizer);
}

std::time_t chat_time(const DataConfig& data) {
  return config::parse_date(data.chat_date.value_or(today())).value();
}

void settle_chat_date(Config& config, const Tokenizer& tokenizer) {
  if (config.data.chat_date) return;
  const std::optional<std::string> source = chosen_template(config.data, config.model.task, tokenizer);
  if (!source || source->find("strftime_now") == std::string::npos) return;
  config.data.chat_date = today();
  const std::filesystem::path earlier = config.run.dir / kConfigFile;
  if (std::error_code ignored; !std::filesystem::is_regular_file(earlier, ignored)) return;
  const std::vector<config::Layer> layers = config::read_layers(earlier);
  for (const config::Setting& setting : layers.back()) {
    if (setting.key == "data.chat_date" && setting.items.size() == 1 && config::parse_date(setting.items[0]))
      config.data.chat_date = setting.items[0];
  }
}

std::optional<std::string> trained_template(const Config& config, const Tokenizer& tokenizer,
                                            const DataAccount& account) {
  const DataConfig& data = config.data;
  if (data.chat_template) return chosen_template(data, config.model.task, tokenizer);
  const bool is_named = data.chat_format != ChatFormat::automatic;
  // A shard does not say whether its examples were chats.
  const bool may_be_chats = is_named && account.training.notes.records == 0 &&
                            account.training.tally.answer_tokens < account.training.tally.tokens;
  if (config.model.task == Task::hidden_spans || (account.training.notes.chats == 0 && !may_be_chats))
    return std::nullopt;
  if (!is_named && own_template(tokenizer)) return std::nullopt;
  return template_of(is_named ? data.chat_format : guess_format(tokenizer), tokenizer);
}

}  // namespace quaver::data
