#pragma once

#include <span>

#include "engine/training/learner.h"

namespace quaver {

// Follows a micro-batch of growing texts with a KV cache. Once a text fills the learner's window, the cache
// starts again, with the last three quarters of that text.
class Continuation {
 public:
  // The learner's purpose is `generate`. `batch` has the encoder's input, if there is one.
  Continuation(Learner& learner, Batch batch) : learner_(learner), batch_(std::move(batch)) {}

  // [samples, vocabulary]. Each text is one token longer with each call.
  std::vector<float> logits_after(const std::vector<std::span<const int32_t>>& texts);

 private:
  Learner& learner_;
  Batch batch_;
  KeyCache cache_;
};

}  // namespace quaver
