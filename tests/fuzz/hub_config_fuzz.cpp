#include <cstdlib>

#include "core/error.h"
#include "engine/hub/hub_config.h"

// Whatever config.json is read, the one written for it must read back as a model that is written the same.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace quaver;
  const auto rewritten = [](const std::string& text) {
    return hub_config_text(model_of_hub_config(JsonValue::parse(text, "input")), {}, DType::f32);
  };
  try {
    const std::string once = rewritten({data, data + size});
    if (rewritten(once) != once) std::abort();
  } catch (const InputError&) {
    return 0;
  }
  return 0;
}
