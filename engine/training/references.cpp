#include "engine/training/references.h"

#include <cmath>
#include <cstring>

#include "core/error.h"
#include "core/log.h"
#include "engine/data/tasks/record_dataset.h"
#include "engine/training/scores.h"

namespace quaver {

// The file has `keys`, of eight bytes each, and as many FP32 `leads`.
References::References(const std::optional<Checkpoint>& saved) {
  if (!saved || !saved->contains(kReferencesFile)) return;
  const SafetensorsFile stored(saved->file(kReferencesFile));
  const std::span keys = stored.tensor("keys").bytes;
  const std::span leads = stored.tensor("leads").bytes;
  const std::size_t count = leads.size() / sizeof(float);
  if (keys.size() != count * sizeof(uint64_t))
    throw InputError("{}: there are not as many keys as leads", saved->file(kReferencesFile).string());
  for (std::size_t i = 0; i < count; ++i) {
    uint64_t key = 0;
    std::memcpy(&key, &keys[i * sizeof key], sizeof key);
    std::memcpy(&leads_[key], &leads[i * sizeof(float)], sizeof(float));
  }
}

std::string References::file() const {
  std::vector<uint64_t> keys;
  std::vector<float> leads;
  for (const auto& [key, lead] : leads_) {
    keys.push_back(key);
    leads.push_back(lead);
  }
  return safetensors_bytes(
      {{"keys", DType::u8, {std::ssize(keys), sizeof(uint64_t)}, std::as_bytes(std::span(keys))},
       {"leads", DType::f32, {std::ssize(leads)}, std::as_bytes(std::span(leads))}});
}

void References::supply(Dataset& data, int64_t first, int64_t last, Learner& learner,
                        const std::function<void()>& load_start) {
  auto& pairs = dynamic_cast<data::RecordDataset&>(data);
  const std::vector<int64_t> used = pairs.records_used(first, last);
  std::vector<int64_t> unknown;
  for (const int64_t record : used) {
    if (!leads_.contains(pairs.key_of(record))) unknown.push_back(record);
  }
  if (!unknown.empty()) load_start();

  const World& world = learner.mesh().data;
  const int64_t size = learner.micro_batch();
  const int64_t count = std::ssize(unknown);
  for (int64_t round = 0; round < count; round += world.size() * size) {
    log::progress(fmt::format("measuring the starting model: {} of {} pairs", round, count));
    const int64_t own = std::min(round + world.rank() * size, count);
    const Batch batch = pairs.batch_of(std::span(unknown).subspan(own, std::min(size, count - own)), size);
    const std::vector<std::optional<double>> leads = leads_of_chosen(batch, learner.target_logits(batch));
    for (int64_t sample = 0; sample < size; ++sample) {
      const auto lead = static_cast<float>(leads[sample].value_or(0));
      int64_t index = round + sample;
      for (const float each : world.gather(lead, "the starting model's scores")) {
        if (!std::isfinite(each)) throw Error("the starting model's log-probabilities are not finite");
        if (index < count) leads_[pairs.key_of(unknown[index])] = each;
        index += size;
      }
    }
  }
  for (const int64_t record : used) pairs.set_reference(record, leads_.at(pairs.key_of(record)));
}

}  // namespace quaver
