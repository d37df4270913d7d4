#pragma once

#include <ctime>
#include <optional>
#include <string>

#include "engine/config/config.h"
#include "engine/data/account.h"
#include "engine/tokenizers/tokenizer.h"

// Which chat template a run uses, and on which day.
namespace quaver::data {

// The text of the file that data.chat_format names, or with `auto` a decoder's own template, if it has one.
std::optional<std::string> chosen_template(const DataConfig& data, Task task, const Tokenizer& tokenizer);

// The start of data.chat_date, or of today, in UTC.
std::time_t chat_time(const DataConfig& data);

// If the template prints the date and data.chat_date is `auto`, this sets it: to that of the run which lies
// in run.dir, so that a resumed run reads the same ids, or else to today.
void settle_chat_date(Config& config, const Tokenizer& tokenizer);

// A template for the layout that a run trains, unless it trains none or the tokenizer's own.
std::optional<std::string> trained_template(const Config& config, const Tokenizer& tokenizer,
                                            const DataAccount& account);

}  // namespace quaver::data
