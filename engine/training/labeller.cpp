#include <algorithm>
#include <cmath>
#include <sstream>

#include "core/error.h"
#include "core/log.h"
#include "engine/data/tasks/label_inputs.h"
#include "engine/data/tasks/record_task.h"
#include "engine/training/responder.h"
#include "engine/training/scores.h"

namespace quaver {
namespace {

std::vector<std::string> split_at_spaces(const std::string& text) {
  std::istringstream stream(text);
  std::vector<std::string> words;
  for (std::string word; stream >> word;) words.push_back(word);
  return words;
}

// Gives each text its likeliest label, or each word its likeliest tag.
class Labeller final : public Responder {
 public:
  explicit Labeller(const Inference& inference)
      : inference_(inference),
        model_(inference.config().model),
        encoder_(inference.config(), inference.tokenizer()) {}

  void add(Prompt prompt) override {
    const bool tags = model_.tuning == Tuning::tag;
    std::vector<std::string> words;
    if (tags) words = prompt.words ? *std::move(prompt.words) : split_at_spaces(prompt.text);
    data::LabelInput input =
        tags ? encoder_.of_words(words) : encoder_.of_text(std::move(prompt.text), prompt.pair);
    if (input.ids.empty()) throw InputError("the prompt is empty");
    texts_.push_back({std::move(input), std::move(words)});
  }

  void run(const ReplySink& take) override {
    int64_t longest = 0;
    int64_t cut = 0;
    for (const Text& text : texts_) {
      longest = std::max(longest, std::ssize(text.input.ids));
      cut += int64_t{text.input.is_cut};
    }
    const int64_t count = std::ssize(texts_);
    if (cut > 0) log::warn("{} of {} texts are cut to data.sequence, {}", cut, count, longest);
    BatchLayout layout = data::record_layout(inference_.config());
    layout.sequence = inference_.sequence_for(longest);
    layout.ragged_validation = true;
    const std::unique_ptr<Learner> learner = inference_.load(layout, Purpose::infer, count);
    for (int64_t first = 0; first < count; first += learner->micro_batch()) {
      const std::span group =
          std::span(texts_).subspan(first, std::min(learner->micro_batch(), count - first));
      Batch batch = blank_batch(layout, learner->micro_batch());
      for (int64_t sample = 0; const Text& text : group) place(text.input, {batch, sample++});
      const std::vector<float> logits = learner->target_logits(batch);
      std::span<const float> rest = logits;
      for (const Text& text : group) take(reply_to(text, rest));
    }
  }

 private:
  struct Text {
    data::LabelInput input;
    std::vector<std::string> words;
  };

  // Any target asks for its logits.
  void place(const data::LabelInput& input, const data::Row& row) const {
    encoder_.place(input, row);
    if (model_.tuning == Tuning::classify) row.targets[0] = 0;
    for (const int32_t start : input.word_starts) {
      if (start >= 0) row.targets[start] = 0;
    }
  }

  // These take their rows off the front of `rest`.
  Label next_label(std::span<const float>& rest) const {
    const std::span logits = rest.first(model_.labels.size());
    rest = rest.subspan(logits.size());
    const Guess guess = likeliest(logits);
    if (!std::isfinite(guess.log_sum)) throw Error("the model's logits are not finite");
    return {model_.labels[guess.label], std::exp(logits[guess.label] - guess.log_sum)};
  }

  Reply reply_to(const Text& text, std::span<const float>& rest) const {
    Reply reply;
    if (model_.tuning == Tuning::classify) {
      reply.text = reply.label.emplace(next_label(rest)).name;
      return reply;
    }
    reply.tags.emplace();
    for (std::size_t word = 0; word < text.words.size(); ++word) {
      const std::optional<Label> tag =
          text.input.word_starts[word] < 0 ? std::nullopt : std::optional(next_label(rest));
      reply.text += fmt::format("{}{}\t{}", word > 0 ? "\n" : "", text.words[word], tag ? tag->name : "");
      reply.tags->emplace_back(text.words[word], tag);
    }
    return reply;
  }

  const Inference& inference_;
  const ModelSpec& model_;
  data::LabelInputs encoder_;
  std::vector<Text> texts_;
};

}  // namespace

std::unique_ptr<Responder> make_labeller(const Inference& inference) {
  return std::make_unique<Labeller>(inference);
}

}  // namespace quaver
