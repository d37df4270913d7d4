#include <cstdlib>

#include "core/error.h"
#include "engine/config/config_file.h"
#include "engine/data/dataset.h"
#include "tests/support/support.h"

namespace quaver {
namespace {

void check(const std::filesystem::path& path, size_t choice) {
  static const std::array configs = {
      parse_config("data: {sequence: 3, isolate: true, delimiter: 0, pack: true}", "input"),
      parse_config("data: {sequence: 3, delimiter: 0, pack: false, token_bytes: 4}", "input"),
      parse_config("{model: {family: bert}, data: {sequence: 5, pack: false}}", "input"),
      parse_config("{model: {family: t5}, data: {sequence: 5, target_sequence: 4}}", "input")};
  Config config = configs.at(choice);
  config.data.train = {path};
  std::unique_ptr<Dataset> dataset;
  try {
    dataset = open_dataset(config);
  } catch (const InputError&) {
    return;
  }
  for (const Batch& batch :
       {dataset->training(0, 8), dataset->validation(0, dataset->validation_samples() + 1)}) {
    for (const int32_t id : batch.tokens) {
      if (id < 0 || id >= config.model.vocab) std::abort();
    }
  }
}

}  // namespace
}  // namespace quaver

// A token file that opens gives samples under every objective. The input is tried as a file of whichever
// format its first bytes say, and as the index of a fixed Megatron-LM file.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const quaver::test::TempFolder folder;
  static const auto indexed = folder.write("set.bin", std::string(24, '\0'));
  const quaver::test::CapturedLog log;
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  const bool is_index = bytes.starts_with("MMID");
  const auto path = folder.write(is_index ? "set.idx" : "alone.bin", bytes);
  for (size_t choice = 0; choice < 4; ++choice) quaver::check(is_index ? indexed : path, choice);
  return 0;
}
