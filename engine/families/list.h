#pragma once

#include "engine/families/family.h"

// Every family, in the order in which they are shown. X(name) stands for `Family name_family()`.
// clang-format off
#define QUAVER_FAMILIES(X) \
  X(gpt) X(bert) X(t5) X(llama) X(internlm) X(qwen2) X(qwen3) X(mistral) X(gemma3) X(phi3) X(olmo2) \
  X(smollm3) X(gpt_neox) X(roberta) X(xlm_roberta) X(distilbert) X(modernbert)
// clang-format on

namespace quaver::families {

#define QUAVER_DECLARE_FAMILY(name) Family name##_family();
QUAVER_FAMILIES(QUAVER_DECLARE_FAMILY)
#undef QUAVER_DECLARE_FAMILY

}  // namespace quaver::families
