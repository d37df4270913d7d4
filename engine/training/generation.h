#pragma once

#include <functional>
#include <span>
#include <string>

#include "engine/hub/model_folder.h"

namespace quaver {

struct SamplingOptions {
  int64_t max_tokens = 200;
  double temperature = 1;  // 0 is greedy
  int64_t top_k = 0;       // 0 is off
  double top_p = 1;
  uint64_t seed = 1;
  bool merge_lora = false;
  bool chat = false;   // the prompt is a user's message, in the layout of data.chat_format
  std::string system;  // the message before it, if any
  int64_t batch = 32;  // the most prompts at once
};

// Picks a token from its logits, given a uniform `draw` in [0, 1).
int32_t sample_token(std::span<const float> logits, const SamplingOptions& options, double draw);

struct Label {
  std::string name;
  double score = 0;  // its probability
};

// What a model makes of one prompt.
struct Reply {
  // A decoder's prompt and its continuation, T5's or a chat's answer, the prompt with its masks filled, the
  // name of a text's label, or each word with its tag.
  std::string text;
  std::optional<std::string> completion;  // the continuation alone
  std::optional<Label> label;
  // Each word, and its tag unless the model did not see it.
  std::optional<std::vector<std::pair<std::string, std::optional<Label>>>> tags;
};

using TextSink = std::function<void(std::string_view)>;
using ReplySink = std::function<void(const Reply&)>;

// Also passes the reply's text to `write`, piece by piece. `overrides` are those of load_config.
Reply generate(const ModelFolder& model, const std::vector<std::string>& overrides, const std::string& prompt,
               const SamplingOptions& options, const TextSink& write);

// Replies to each record of a file, in order. All are checked before the model is loaded.
void generate_for_records(const ModelFolder& model, const std::vector<std::string>& overrides,
                          const std::filesystem::path& file, const SamplingOptions& options,
                          const ReplySink& take);

}  // namespace quaver
