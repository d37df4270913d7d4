#include "engine/data/samples.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "core/log.h"
#include "core/random.h"
#include "engine/data/range_list.h"

namespace quaver::data {
namespace {

// Full windows of the first `tokens`, back to back from an offset that each epoch draws anew.
class TrainingWindows final : public Samples {
 public:
  TrainingWindows(std::shared_ptr<const Corpus> corpus, int64_t tokens, const Objective& objective)
      : Samples(std::move(corpus)), window_(objective.window()), stride_(window_ - objective.overlap()) {
    // One window fewer than would fit leaves room for every offset.
    count_ = std::max<int64_t>((tokens - window_ + 1) / stride_, 1);
    offsets_ = tokens - window_ + 1 - (count_ - 1) * stride_;
  }

  int64_t count() const override { return count_; }
  bool needs_padding() const override { return false; }
  Passage read(int64_t index, uint64_t epoch_key) const override {
    return corpus().read(static_cast<int64_t>(random_u64(epoch_key, 0, 0) % offsets_) + index * stride_,
                         window_);
  }

 private:
  int64_t window_, stride_;
  int64_t count_ = 0;
  int64_t offsets_ = 0;
};

// Windows that cover a range once. A decoder's last one is short. Other models attend to padding unless
// every batch pays for a mask, so theirs is filled up with the text before it, as context.
class ValidationWindows final : public Samples {
 public:
  ValidationWindows(std::shared_ptr<const Corpus> corpus, Range range, const Objective& objective)
      : Samples(std::move(corpus)),
        range_(range),
        window_(objective.window()),
        overlap_(objective.overlap()) {}

  int64_t count() const override { return ceil_div(std::max<int64_t>(range_.size - overlap_, 0), stride()); }
  bool needs_padding() const override {
    return count() > 0 && !fills_up() && (range_.size - overlap_) % stride() != 0;
  }
  Passage read(int64_t index, uint64_t /*epoch_key*/) const override {
    const int64_t first = range_.first + index * stride();
    const int64_t size = std::min(window_, range_.last() - first);
    const int64_t context = fills_up() ? window_ - size : 0;
    Passage passage = corpus().read(first - context, context + size);
    for (int64_t i = 0; i < context; ++i) passage.marks[i] |= kContext;
    return passage;
  }

 private:
  int64_t stride() const { return window_ - overlap_; }
  bool fills_up() const { return overlap_ == 0 && range_.size >= window_; }

  Range range_;
  int64_t window_, overlap_;
};

// Samples that follow documents.
class ListedSamples final : public Samples {
 public:
  ListedSamples(std::shared_ptr<const Corpus> corpus, RangeList ranges)
      : Samples(std::move(corpus)), ranges_(std::move(ranges)) {}

  int64_t count() const override { return ranges_.size(); }
  bool needs_padding() const override { return count() > 0; }
  Passage read(int64_t index, uint64_t /*epoch_key*/) const override {
    const Range range = ranges_[index];
    return corpus().read(range.first, range.size);
  }

 private:
  RangeList ranges_;
};

RangeList pieces_of_documents(const Corpus& corpus, const Objective& objective) {
  RangeList pieces;
  const int64_t overlap = objective.overlap();
  corpus.for_each_document(overlap, [&](int64_t first, int64_t last) {
    for (; last - first > overlap; first += objective.window() - overlap) {
      pieces.push_back({first, std::min(objective.window(), last - first)});
    }
  });
  return pieces;
}

// Reads passages that follow one another. A read of the corpus costs much the same for a large piece.
class Scanner {
 public:
  explicit Scanner(const Corpus& corpus) : corpus_(corpus) {}

  const Passage& read(int64_t first, int64_t count) {
    if (first + count > first_ + piece_.size()) {
      first_ = first;
      piece_ = corpus_.read(first, std::min(std::max(count, kPieceTokens), corpus_.size() - first));
      if (std::chrono::steady_clock::now() > quiet_until_)
        log::progress(
            fmt::format("listing the examples of {}: {}%", corpus_.name(), 100 * first / corpus_.size()));
    }
    passage_.ids.assign(piece_.ids.begin() + (first - first_), piece_.ids.begin() + (first - first_ + count));
    passage_.marks.assign(piece_.marks.begin() + (first - first_),
                          piece_.marks.begin() + (first - first_ + count));
    return passage_;
  }

 private:
  const Corpus& corpus_;
  std::chrono::steady_clock::time_point quiet_until_ =
      std::chrono::steady_clock::now() + std::chrono::seconds(1);
  int64_t first_ = 0;
  Passage piece_, passage_;
};

// The examples that have a target within the sequence. Says how many are dropped or cut.
RangeList usable_examples(const Corpus& corpus, const Config& config, const Objective& objective,
                          SampleTally& tally) {
  const DataConfig& data = config.data;
  const bool is_pair = data.target_sequence > 0;
  RangeList examples;
  int64_t& dropped = tally.dropped;
  int64_t& cut = tally.cut;
  Scanner scanner(corpus);
  corpus.for_each_document(0, [&](int64_t start, int64_t end) {
    const int64_t size = is_pair ? end - start : std::min(end - start, objective.window());
    const Passage& example = scanner.read(start, size);
    const auto [first, last] = last_answer(example);
    if (last <= objective.overlap()) {
      ++dropped;
      return;
    }
    cut +=
        int64_t{is_pair ? first > data.sequence || last - first > data.target_sequence : size < end - start};
    tally.tokens += size;
    for (int64_t i = is_pair ? first : objective.overlap(); i < last; ++i)
      tally.answer_tokens += int64_t{!example.is_context(i)};
    examples.push_back({start, size});
  });
  const int64_t total = dropped + examples.size();
  if (dropped == total) {
    throw InputError("{}: all {} examples are dropped: none has an answer within data.sequence, {} tokens",
                     corpus.name(), total, data.sequence);
  }
  if (dropped > 0) {
    log::warn("{}: dropped {} of {} examples, which have no answer within data.sequence, {} tokens",
              corpus.name(), dropped, total, data.sequence);
  }
  if (cut > 0) {
    log::warn("{}: cut {} of {} examples to fit data.sequence{}", corpus.name(), cut, total,
              is_pair ? " and data.target_sequence" : "");
  }
  return examples;
}

// Examples [first, last), with neighbours joined for as long as they fit `room`. No example is split.
RangeList packed(const RangeList& examples, int64_t first, int64_t last, int64_t room) {
  RangeList packs;
  if (first == last) return packs;
  Range pack = examples[first];
  for (int64_t index = first + 1; index < last; ++index) {
    const Range example = examples[index];
    if (pack.last() == example.first && pack.size + example.size <= room) {
      pack.size += example.size;
    } else {
      packs.push_back(std::exchange(pack, example));
    }
  }
  packs.push_back(pack);
  return packs;
}

Split split_stream(const std::shared_ptr<const Corpus>& corpus, double held_out, const Objective& objective) {
  const auto kept = static_cast<int64_t>(static_cast<double>(corpus->size()) * (1 - held_out));
  Split split{.tally = {.tokens = corpus->size(), .answer_tokens = corpus->size()}};
  split.validation =
      std::make_unique<ValidationWindows>(corpus, Range{kept, corpus->size() - kept}, objective);
  if (held_out == 1) return split;
  if (kept < objective.window()) {
    throw InputError("{}: {} tokens to train on, and one sample takes {}; add text or lower data.sequence",
                     corpus->name(), kept, objective.window());
  }
  split.training = std::make_unique<TrainingWindows>(corpus, kept, objective);
  return split;
}

}  // namespace

Split cut_samples(const std::shared_ptr<const Corpus>& corpus, double held_out, const Config& config,
                  const Objective& objective) {
  const bool has_prompts = corpus->has_prompts();
  const bool packs = config.data.pack.value_or(!has_prompts);
  if (packs && !has_prompts) return split_stream(corpus, held_out, objective);
  if (has_prompts && config.model.task == Task::masked_tokens) {
    throw InputError("{}: {} learns from plain text, and this holds prompts with answers", corpus->name(),
                     config.model.family);
  }
  if (packs && config.model.task == Task::hidden_spans) {
    throw InputError("{}: {} takes one source and target a sample; leave data.pack at auto", corpus->name(),
                     config.model.family);
  }

  Split split;
  if (!has_prompts) split.tally = {.tokens = corpus->size(), .answer_tokens = corpus->size()};
  const RangeList ranges = has_prompts ? usable_examples(*corpus, config, objective, split.tally)
                                       : pieces_of_documents(*corpus, objective);
  const int64_t count = ranges.size();
  if (count == 0) throw InputError("{}: no document is longer than one token", corpus->name());
  int64_t held = held_out == 1 ? count : 0;
  if (held_out > 0 && held_out < 1) {
    held = std::min(std::max<int64_t>(std::llround(static_cast<double>(count) * held_out), 1), count - 1);
  }
  const auto list = [&](int64_t first, int64_t last) {
    return std::make_unique<ListedSamples>(corpus,
                                           packed(ranges, first, last, packs ? objective.window() : 0));
  };
  split.validation = list(count - held, count);
  if (held < count) split.training = list(0, count - held);
  return split;
}

}  // namespace quaver::data
