#pragma once

#include <array>
#include <optional>
#include <span>

#include "distributed/world.h"
#include "layers/models/batch.h"
#include "layers/models/model_spec.h"

// The figures of the tasks of `model.task`. `outputs` are those of Learner::target_logits.
namespace quaver {

// Of each pair, the chosen answer's summed log-probability less the rejected one's; empty if it has no
// targets.
std::vector<std::optional<double>> leads_of_chosen(const Batch& batch, std::span<const float> outputs);

struct Guess {
  int32_t label = 0;
  double log_sum = 0;  // of the softmax's denominator
};
Guess likeliest(std::span<const float> logits);

struct Scores {
  double loss_sum = 0;
  int64_t targets = 0;  // records, words or pairs
  double accuracy = 0;
  std::optional<double> f1;
};

class Scorer {
 public:
  explicit Scorer(const ModelSpec& model);

  void add(const Batch& batch, std::span<const float> outputs);
  // Over all ranks of `world`.
  Scores finish(const World& world) const;

 private:
  struct Counts {
    int64_t true_ones = 0;
    int64_t guessed = 0;
    int64_t both = 0;
  };
  using Entity = std::array<int64_t, 3>;  // its first word, its last, and its type

  void add_pairs(const Batch& batch, std::span<const float> outputs);
  void count_entities(const std::vector<int32_t>& truth, const std::vector<int32_t>& guesses);
  std::vector<Entity> entities_in(const std::vector<int32_t>& tags) const;

  const ModelSpec& model_;
  // Of each tag, if they mark entities: a number for what follows "B-" and the like, or -1 outside any.
  std::vector<int64_t> types_;
  std::vector<Counts> counts_;  // of each class; or of all entities
  double loss_sum_ = 0;
  int64_t targets_ = 0;
  int64_t right_ = 0;
};

}  // namespace quaver
