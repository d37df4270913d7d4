#include "engine/training/scores.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "kernels/math/preference.h"

namespace quaver {
namespace {

// Begin, inside, and in some schemes end or last, and single or unit.
bool marks_entity(const std::string& tag) {
  return tag.size() > 2 && tag[1] == '-' && std::string_view("BIELSU").find(tag[0]) != std::string_view::npos;
}

}  // namespace

std::vector<std::optional<double>> leads_of_chosen(const Batch& batch, std::span<const float> outputs) {
  const int64_t rows = std::ssize(batch.targets) / batch.samples;
  std::vector<std::optional<double>> leads(batch.samples);
  for (int64_t row = 0; row < std::ssize(batch.targets); ++row) {
    if (batch.targets[row] == kNoTarget) continue;
    std::optional<double>& lead = leads[row / rows];
    lead = lead.value_or(0) - sign_of_side(batch.sides[row]) * outputs[1];
    outputs = outputs.subspan(2);
  }
  return leads;
}

Guess likeliest(std::span<const float> logits) {
  const auto best = std::ranges::max_element(logits);
  double sum = 0;
  for (const float logit : logits) sum += std::exp(double{logit} - *best);
  return {static_cast<int32_t>(best - logits.begin()), *best + std::log(sum)};
}

Scorer::Scorer(const ModelSpec& model) : model_(model), counts_(model.labels.size()) {
  if (model.tuning != Tuning::tag || std::ranges::none_of(model.labels, marks_entity)) return;
  counts_.resize(1);
  std::map<std::string, int64_t> numbers;
  for (const std::string& tag : model.labels)
    types_.push_back(marks_entity(tag) ? numbers.emplace(tag.substr(2), std::ssize(numbers)).first->second
                                       : -1);
}

void Scorer::add(const Batch& batch, std::span<const float> outputs) {
  if (model_.tuning == Tuning::preference) return add_pairs(batch, outputs);
  const std::size_t width = model_.labels.size();
  const int64_t rows = std::ssize(batch.targets) / batch.samples;
  for (int64_t sample = 0; sample < batch.samples; ++sample) {
    std::vector<int32_t> truth, guesses;
    for (int64_t row = sample * rows; row < (sample + 1) * rows; ++row) {
      const int32_t target = batch.targets[row];
      if (target == kNoTarget) continue;
      const std::span logits = outputs.first(width);
      outputs = outputs.subspan(width);
      const Guess guess = likeliest(logits);
      loss_sum_ += guess.log_sum - logits[target];
      ++targets_;
      right_ += int64_t{guess.label == target};
      truth.push_back(target);
      guesses.push_back(guess.label);
      if (!types_.empty()) continue;
      ++counts_[target].true_ones;
      ++counts_[guess.label].guessed;
      counts_[target].both += int64_t{guess.label == target};
    }
    if (!types_.empty()) count_entities(truth, guesses);
  }
}

void Scorer::add_pairs(const Batch& batch, std::span<const float> outputs) {
  const int64_t rows = std::ssize(batch.targets) / batch.samples;
  const std::vector<std::optional<double>> leads = leads_of_chosen(batch, outputs);
  for (int64_t sample = 0; sample < batch.samples; ++sample) {
    const std::optional<double>& lead = leads[sample];
    if (!lead) continue;
    // Rounded as the reference is, so that the starting model has no margin at all.
    const double margin =
        model_.preference_beta * (static_cast<float>(*lead) - batch.references[sample * rows]);
    loss_sum_ += preference_loss(margin);
    ++targets_;
    right_ += int64_t{margin > 0};
  }
}

std::vector<Scorer::Entity> Scorer::entities_in(const std::vector<int32_t>& tags) const {
  std::vector<Entity> entities;
  bool is_open = false;
  for (int64_t word = 0; word < std::ssize(tags); ++word) {
    const int64_t type = types_[tags[word]];
    const char letter = type < 0 ? 'O' : model_.labels[tags[word]][0];
    if (is_open && type == entities.back()[2] && (letter == 'I' || letter == 'E' || letter == 'L')) {
      entities.back()[1] = word;
    } else if (type >= 0) {
      entities.push_back({word, word, type});
    }
    is_open = letter == 'B' || letter == 'I';
  }
  return entities;
}

void Scorer::count_entities(const std::vector<int32_t>& truth, const std::vector<int32_t>& guesses) {
  const std::vector<Entity> real = entities_in(truth);
  counts_[0].true_ones += std::ssize(real);
  for (const Entity& entity : entities_in(guesses)) {
    ++counts_[0].guessed;
    counts_[0].both += int64_t{std::ranges::binary_search(real, entity)};
  }
}

Scores Scorer::finish(const World& world) const {
  constexpr const char* kAwaited = "the validation scores";
  Scores scores{world.sum(loss_sum_, kAwaited), world.sum(targets_, kAwaited)};
  scores.accuracy = static_cast<double>(world.sum(right_, kAwaited)) / static_cast<double>(scores.targets);
  if (!model_.has_labels()) return scores;
  // The mean over the classes that occur or are guessed.
  double sum = 0;
  int64_t classes = 0;
  for (const Counts& own : counts_) {
    const int64_t either = world.sum(own.true_ones + own.guessed, kAwaited);
    const int64_t both = world.sum(own.both, kAwaited);
    if (either == 0) continue;
    sum += 2 * static_cast<double>(both) / static_cast<double>(either);
    ++classes;
  }
  scores.f1 = classes > 0 ? sum / static_cast<double>(classes) : 0;
  return scores;
}

}  // namespace quaver
