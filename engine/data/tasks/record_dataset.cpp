#include "engine/data/tasks/record_dataset.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/log.h"
#include "core/random.h"
#include "engine/config/config_file.h"
#include "engine/data/data_files.h"
#include "engine/data/order.h"
#include "engine/data/tasks/labels.h"
#include "kernels/math/preference.h"

namespace quaver::data {
namespace {

constexpr uint64_t kRecordOrder = 0xDA7AA;  // a stream of the run's seed
constexpr uint64_t kHeldOutOrder = 1;       // whatever the seed, so that runs can be compared

std::unique_ptr<RecordTask> make_record_task(const Config& config, const Tokenizer& tokenizer) {
  if (config.model.tuning == Tuning::classify) return make_classify(config, tokenizer);
  return config.model.tuning == Tuning::tag ? make_tag(config, tokenizer)
                                            : make_preference(config, tokenizer);
}

}  // namespace

BatchLayout record_layout(const Config& config) {
  const ModelSpec& model = config.model;
  const bool is_pair = model.tuning == Tuning::preference;
  return {.sequence = (is_pair ? 2 : 1) * config.data.sequence,
          .predictions = model.tuning == Tuning::classify ? 1 : 0,
          .padded = model.layer.mask != MaskType::causal,
          .isolated = is_pair,
          .pooled = model.tuning == Tuning::classify && model.mean_pooling,
          .paired = is_pair};
}

RecordDataset::RecordDataset(const Config& config)
    : config_(with_labels(config)),
      tokenizer_(load_tokenizer(config_)),
      task_(make_record_task(config_, *tokenizer_)),
      layout_(record_layout(config_)) {
  layout_.ragged = layout_.ragged_validation = true;
  const DataConfig& data = config_.data;
  const ChosenFiles files = choose_files(data, account_);
  const double held_out = files.validation.empty() ? data.validation_fraction : 0;
  const double total_weight = std::accumulate(data.weights.begin(), data.weights.end(), 0.0);
  for (std::size_t i = 0; i < files.training.size(); ++i) {
    add_source(files.training[i], held_out, account_.training);
    shares_.push_back(data.weights.empty()
                          ? sources_.back().trained()
                          : std::max<int64_t>(std::llround(data.weights[i] / total_weight * 0x1p40), 1));
  }
  if (!files.validation.empty()) add_source(files.validation, 1, account_.validation);
  if (layout_.paired) references_.resize(samples_per_epoch() + validation_samples());
}

void RecordDataset::add_source(const Paths& files, double held_out, DataAccount::Part& account) {
  std::vector<TokenFile> shards;
  for (const std::filesystem::path& file : files) {
    CachedTokens tokens = shard_of_records(file, config_, *tokenizer_, task_->encoder_for(file));
    tokens.notes.warn(tokens.file.name());
    account.notes.merge(tokens.notes);
    shards.push_back(std::move(tokens.file));
  }
  Source source{.corpus = std::make_shared<Corpus>(std::move(shards), std::nullopt, false),
                .first = sources_.empty() ? 0 : sources_.back().first + sources_.back().documents.size()};
  SampleTally tally;
  list_documents(source, tally);
  account.tally += tally;
  const int64_t count = source.documents.size();
  const std::string name = source.corpus->name();
  if (count == 0) throw InputError("{}: no record is left: each has {}", name, task_->lack());
  if (tally.dropped > 0)
    log::warn("{}: {} records are dropped for having {}", name, tally.dropped, task_->lack());
  if (tally.cut > 0)
    log::warn("{}: {} records are cut to data.sequence, {}", name, tally.cut, config_.data.sequence);
  source.held =
      held_out == 1
          ? count
          : std::min(count - 1, static_cast<int64_t>(std::ceil(static_cast<double>(count) * held_out)));
  sources_.push_back(std::move(source));
}

void RecordDataset::list_documents(Source& source, SampleTally& tally) const {
  source.corpus->for_each_document(0, [&](int64_t start, int64_t end) {
    const Passage document = source.corpus->read(start, end - start);
    const auto fate = static_cast<Fate>(document.ids[0]);
    if (fate == Fate::dropped) return void(++tally.dropped);
    tally.cut += int64_t{fate == Fate::cut};
    source.documents.push_back({start, end - start});
    Batch sample = blank_batch(layout_, 1, 0);
    task_->fill(document, Row(sample, 0));
    tally.tokens += sample.unpadded_tokens();
    tally.answer_tokens += std::ssize(sample.targets) - std::ranges::count(sample.targets, kNoTarget);
  });
}

int64_t RecordDataset::Source::record_at(int64_t place) const {
  const bool is_split = held > 0 && trained() > 0;
  return first + (is_split ? shuffled(place, documents.size(), kHeldOutOrder) : place);
}

int64_t RecordDataset::samples_per_epoch() const {
  int64_t count = 0;
  for (const Source& source : sources_) count += source.trained();
  return count;
}

int64_t RecordDataset::validation_samples() const {
  int64_t count = 0;
  for (const Source& source : sources_) count += source.held;
  return count;
}

int64_t RecordDataset::training_record(int64_t sample) const {
  if (shares_.empty()) throw InputError("data.train is empty: there is nothing to train on");
  const Draw draw = interleaved(sample, shares_);
  const Source& source = sources_[draw.source];
  const uint64_t key =
      random_u64(random_u64(config_.run.seed, kRecordOrder, draw.source), 0, draw.index / source.trained());
  return source.record_at(source.held + shuffled(draw.index % source.trained(), source.trained(), key));
}

std::vector<int64_t> RecordDataset::validation_records(int64_t first, int64_t count) const {
  std::vector<int64_t> records;
  int64_t start = 0;
  for (const Source& source : sources_) {
    for (int64_t i = std::max(first, start); i < std::min(first + count, start + source.held); ++i)
      records.push_back(source.record_at(i - start));
    start += source.held;
  }
  return records;
}

std::vector<int64_t> RecordDataset::records_used(int64_t first, int64_t last) const {
  std::vector<bool> is_used(samples_per_epoch() + validation_samples());
  for (int64_t sample = first, unseen = samples_per_epoch(); sample < last && unseen > 0; ++sample) {
    const int64_t record = training_record(sample);
    unseen -= int64_t{!is_used[record]};
    is_used[record] = true;
  }
  for (const int64_t record : validation_records(0, validation_samples())) is_used[record] = true;
  std::vector<int64_t> records;
  for (int64_t record = 0; record < std::ssize(is_used); ++record) {
    if (is_used[record]) records.push_back(record);
  }
  return records;
}

Passage RecordDataset::document_of(int64_t record) const {
  const Source& source = *std::prev(std::ranges::upper_bound(sources_, record, {}, &Source::first));
  const auto [start, size] = source.documents[record - source.first];
  return source.corpus->read(start, size);
}

uint64_t RecordDataset::key_of(int64_t record) const {
  const Passage document = document_of(record);
  uint64_t key = 0;
  for (int64_t i = 0; i < document.size(); ++i)
    key = random_u64(key, document.is_context(i) ? 1 : 0, document.ids[i]);
  return key;
}

Batch RecordDataset::batch_of(std::span<const int64_t> records, int64_t samples) const {
  const int32_t pad = tokenizer_->special().pad.value_or(0);
  Batch batch = blank_batch(layout_, samples, pad < config_.model.vocab ? pad : 0);
  for (int64_t sample = 0; sample < std::ssize(records); ++sample) {
    const Row row(batch, sample);
    task_->fill(document_of(records[sample]), row);
    if (layout_.paired) std::ranges::fill(row.references, references_[records[sample]]);
  }
  return batch;
}

Batch RecordDataset::training(int64_t first, int64_t count) const {
  std::vector<int64_t> records(count);
  for (int64_t i = 0; i < count; ++i) records[i] = training_record(first + i);
  return batch_of(records, count);
}

Batch RecordDataset::validation(int64_t first, int64_t count) const {
  return batch_of(validation_records(first, count), count);
}

void suit_random_batch(const Config& config, Batch& batch) {
  const auto sequence = static_cast<int32_t>(config.data.sequence);
  const auto labels = static_cast<int32_t>(std::max<std::size_t>(config.model.labels.size(), 2));
  for (std::size_t i = 0; config.model.has_labels() && i < batch.targets.size(); ++i)
    batch.targets[i] %= labels;
  std::ranges::fill(batch.spans, sequence);
  if (config.model.task == Task::next_token) std::ranges::fill(batch.predicted, sequence - 1);
  for (int64_t i = 0; i < std::ssize(batch.sides); ++i) {
    batch.segments[i] = static_cast<int32_t>(i / sequence % 2);
    batch.sides[i] = batch.segments[i] == 1 ? kRejected : (i % sequence == 0 ? kOpensPair : kChosen);
  }
}

}  // namespace quaver::data
