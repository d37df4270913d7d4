#pragma once

#include <optional>
#include <span>
#include <string_view>

// The names that people bring from Hugging Face's Trainer, TRL, PEFT, Axolotl and Megatron-LM. The key that
// is spelled most like one of them often means something else.
namespace quaver::config {

struct ForeignKeys {
  std::string_view names;        // without a section, and with a space between them
  std::string_view counterpart;  // our key, and how it differs
};

std::span<const ForeignKeys> foreign_keys();

// `name` may have dashes for underscores.
std::optional<std::string_view> counterpart_of(std::string_view name);

// For a key, with or without a section, that has no counterpart.
std::optional<std::string_view> why_absent(std::string_view key);

}  // namespace quaver::config
