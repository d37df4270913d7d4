#include <algorithm>

#include "core/error.h"
#include "engine/training/responder.h"

namespace quaver {
namespace {

// From left to right, so each choice sees those before it. A long text is read around each mask.
class MaskFiller final : public Responder {
 public:
  explicit MaskFiller(const Inference& inference)
      : inference_(inference),
        tokenizer_(inference.tokenizer()),
        ends_(inference.checked({inference.required(tokenizer_.special().cls, "[CLS]"),
                                 inference.required(tokenizer_.special().sep, "[SEP]")})),
        mask_(inference.required(tokenizer_.special().mask, "[MASK]")) {}

  void add(Prompt prompt) override {
    std::vector<int32_t> ids;
    tokenizer_.encode(prompt.text, ids);
    if (std::ranges::count(inference_.checked(ids), mask_) == 0)
      throw InputError("the prompt has no {} for this model to fill", tokenizer_.decode({&mask_, 1}));
    window_ = std::min(inference_.config().data.sequence - 2, std::max(window_, std::ssize(ids)));
    texts_.push_back(std::move(ids));
  }

  void run(const ReplySink& take) override {
    const int64_t count = std::ssize(texts_);
    const std::unique_ptr<Learner> learner =
        inference_.load({.sequence = inference_.sequence_for(window_ + 2), .predictions = 1, .padded = true},
                        Purpose::infer, count);
    for (int64_t first = 0; first < count; first += learner->micro_batch()) {
      const int64_t last = std::min(first + learner->micro_batch(), count);
      std::vector<int64_t> places(last - first, -1);
      while (fill_next_masks(*learner, first, places)) {
      }
      for (int64_t index = first; index < last; ++index) take({.text = tokenizer_.decode(texts_[index])});
    }
  }

 private:
  // One more mask of each text from `first` on, after those at `places`. False if none had one.
  bool fill_next_masks(Learner& learner, int64_t first, std::vector<int64_t>& places) {
    Batch batch = blank_batch(learner.layout(), learner.micro_batch());
    std::vector<int64_t> open;
    for (int64_t sample = 0; sample < std::ssize(places); ++sample) {
      const std::vector<int32_t>& ids = texts_[first + sample];
      int64_t& place = places[sample];
      place = std::find(ids.begin() + std::min(place + 1, std::ssize(ids)), ids.end(), mask_) - ids.begin();
      if (place == std::ssize(ids)) continue;
      open.push_back(sample);
      write_sample(ids, place, batch, sample);
    }
    if (open.empty()) return false;
    std::vector<float> logits = learner.logits(batch, 0, batch.samples);
    const std::size_t vocab = logits.size() / batch.samples;
    for (const int64_t sample : open) {
      texts_[first + sample][places[sample]] =
          inference_.draw(std::span(logits).subspan(sample * vocab, vocab), first + sample, places[sample]);
    }
    return true;
  }

  void write_sample(const std::vector<int32_t>& ids, int64_t place, Batch& batch, int64_t sample) const {
    const int64_t window = std::min(window_, std::ssize(ids));
    const int64_t start = std::clamp<int64_t>(place - window / 2, 0, std::ssize(ids) - window);
    std::vector<int32_t> own = ends_;
    own.insert(own.begin() + 1, ids.begin() + start, ids.begin() + start + window);
    const int64_t row = sample * std::ssize(batch.tokens) / batch.samples;
    std::ranges::copy(own, batch.tokens.begin() + row);
    batch.lengths[sample] = static_cast<int32_t>(own.size());
    batch.predicted[sample] = static_cast<int32_t>(1 + place - start);
    const int64_t second = std::ranges::find(own, ends_[1]) - own.begin() + 1;
    if (inference_.config().model.token_types >= 2)
      std::fill_n(batch.token_types.begin() + row + second, std::ssize(own) - second, 1);
  }

  const Inference& inference_;
  const Tokenizer& tokenizer_;
  std::vector<int32_t> ends_;
  int32_t mask_;
  int64_t window_ = 0;
  std::vector<std::vector<int32_t>> texts_;
};

}  // namespace

std::unique_ptr<Responder> make_mask_filler(const Inference& inference) {
  return std::make_unique<MaskFiller>(inference);
}

}  // namespace quaver
