#include "tools/cli/plan_samples.h"

#include <algorithm>

#include "core/error.h"
#include "engine/config/config_file.h"

namespace quaver::cli {

ShownSamples::ShownSamples(const Config& config, const Dataset& data, int64_t count) {
  constexpr int64_t kMostShown = 10'000;
  if (count == 0) return;
  if (count > kMostShown) throw InputError("--show is {}, and the most is {}", count, kMostShown);
  if (config.data.train.empty()) throw InputError("--show needs data, and data.train is empty");
  const std::unique_ptr<Tokenizer> tokenizer = load_tokenizer(config);
  for (int64_t index = 0; index < count; ++index)
    samples_.push_back(show_sample(data.training(index, 1), *tokenizer, config.model.labels));
}

void ShownSamples::print() const {
  int number = 0;
  for (const ShownSample& sample : samples_) {
    fmt::print("\nsample {}: {} tokens, {} targets, which are between « and »\n{}\n", ++number,
               sample.tokens.size(),
               std::ssize(sample.targets) - std::ranges::count(sample.targets, kNoTarget), sample.text);
  }
}

JsonObject ShownSamples::to_json() const {
  JsonObject list = JsonObject::array();
  for (const ShownSample& sample : samples_)
    list.push_back({{"text", sample.text}, {"tokens", sample.tokens}, {"targets", sample.targets}});
  return list;
}

}  // namespace quaver::cli
