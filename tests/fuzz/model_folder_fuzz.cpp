#include <cstdlib>

#include "core/error.h"
#include "engine/hub/hub_config.h"
#include "engine/hub/stored_weights.h"
#include "layers/models/model.h"
#include "tests/support/support.h"

// The input's first line is the shard index of a tiny GPT-2, its second the header of a.safetensors, and the
// rest that file's data. Weights that are accepted have the model's sizes.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace quaver;
  static const test::TempFolder folder;
  static const ModelSpec spec = model_of_hub_config(JsonValue::parse(
      test::read_file(folder.write("config.json", R"({"model_type": "gpt2", "n_layer": 1, "n_embd": 2,
          "n_head": 1, "n_inner": 3, "n_positions": 4, "vocab_size": 5})")),
      "config.json"));
  static const Model model(spec, {}, {});

  std::string_view rest(reinterpret_cast<const char*>(data), size);
  const auto next_line = [&] {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    return line;
  };
  folder.write("model.safetensors.index.json", next_line());
  const std::string_view header = next_line();
  const uint64_t length = header.size();
  folder.write(
      "a.safetensors",
      std::string(reinterpret_cast<const char*>(&length), sizeof length).append(header).append(rest));

  const test::CapturedLog log;
  try {
    const StoredWeights weights(ModelFolder(folder.path()), spec);
    for (const Parameter& parameter : model.parameters().all()) {
      for (const Part& part : parameter.parts) {
        if (std::ssize(weights.read(part)) != part.size * (parameter.is_vector() ? 1 : parameter.cols))
          std::abort();
      }
    }
  } catch (const InputError&) {
    return 0;
  }
  return 0;
}
