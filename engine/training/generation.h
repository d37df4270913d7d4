#pragma once

#include <functional>
#include <span>
#include <string>

#include "engine/hub/model_folder.h"
#include "engine/training/learner.h"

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
};

// Picks a token from its logits, given a uniform `draw` in [0, 1).
int32_t sample_token(std::span<const float> logits, const SamplingOptions& options, double draw);

// Follows a growing text with a KV cache. Once the text fills the learner's window, the cache starts
// again from the last three quarters of it.
class Continuation {
 public:
  // The learner's purpose is `generate`. `batch` is one sample, with the encoder's input if there is one.
  Continuation(Learner& learner, Batch batch) : learner_(learner), batch_(std::move(batch)) {}

  // `ids` is one token longer with each call.
  std::vector<float> logits_after(std::span<const int32_t> ids);

 private:
  Learner& learner_;
  Batch batch_;
  KeyCache cache_;
};

using TextSink = std::function<void(std::string_view)>;

// Passes to `write`, piece by piece: a decoder's prompt and its continuation, T5's or a chat's answer to the
// prompt, or the prompt with its masks filled by BERT. `overrides` are those of load_config.
void generate(const ModelFolder& model, const std::vector<std::string>& overrides, const std::string& prompt,
              const SamplingOptions& options, const TextSink& write);

}  // namespace quaver
