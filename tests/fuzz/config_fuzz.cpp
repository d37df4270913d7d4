#include <cstdlib>

#include "core/error.h"
#include "engine/config/config_file.h"
#include "engine/io/text.h"
#include "tests/support/support.h"

// A config that is accepted resolves to one that loads as itself. The overrides keep it from naming a file.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const quaver::test::CapturedLog log;
  std::string resolved;
  try {
    const std::string yaml = quaver::decode_text({reinterpret_cast<const char*>(data), size}, "input");
    resolved = to_yaml(quaver::parse_config(yaml, "input", {"data.tokenizer=bytes", "model.mask_file=null"}));
  } catch (const quaver::InputError&) {
    return 0;
  }
  if (to_yaml(quaver::parse_config(resolved, "copy")) != resolved) std::abort();
  return 0;
}
