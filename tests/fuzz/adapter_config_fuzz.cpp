#include <cstdlib>

#include "core/error.h"
#include "engine/hub/peft.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace quaver;
  try {
    const LoraSpec lora = lora_of_adapter_config(JsonValue::parse(std::string(data, data + size), "input"));
    if (lora.rank < 1 || lora.rank > kMostLoraRank || !(lora.alpha > 0)) std::abort();
  } catch (const InputError&) {
    return 0;
  }
  return 0;
}
