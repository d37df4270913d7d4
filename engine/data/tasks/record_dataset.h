#pragma once

#include "engine/data/dataset.h"
#include "engine/data/range_list.h"
#include "engine/data/tasks/record_task.h"

namespace quaver::data {

// The samples of a RecordTask. Records are numbered through all training files, and then the validation
// files.
class RecordDataset final : public Dataset {
 public:
  explicit RecordDataset(const Config& config);
  RecordDataset(const RecordDataset&) = delete;
  RecordDataset& operator=(const RecordDataset&) = delete;

  const BatchLayout& layout() const override { return layout_; }
  Batch training(int64_t first, int64_t count) const override;
  int64_t samples_per_epoch() const override;
  Batch validation(int64_t first, int64_t count) const override;
  int64_t validation_samples() const override;

  // Those of training samples [first, last) and of the validation set, each once and in order.
  std::vector<int64_t> records_used(int64_t first, int64_t last) const;
  // The samples after the last of `records` are blank.
  Batch batch_of(std::span<const int64_t> records, int64_t samples) const;

  // For preferences. A key is the same for records with the same tokens, in any run.
  uint64_t key_of(int64_t record) const;
  void set_reference(int64_t record, float reference) { references_[record] = reference; }

 private:
  // The records of some files. In a fixed random order, the first `held` are for validation: files are often
  // sorted by label.
  struct Source {
    std::shared_ptr<const Corpus> corpus;
    RangeList documents;
    int64_t first = 0;  // the number of its first record
    int64_t held = 0;

    int64_t trained() const { return documents.size() - held; }
    int64_t record_at(int64_t place) const;
  };

  void add_source(const std::vector<std::filesystem::path>& files, double held_out,
                  DataAccount::Part& account);
  void list_documents(Source& source, SampleTally& tally) const;
  int64_t training_record(int64_t sample) const;
  std::vector<int64_t> validation_records(int64_t first, int64_t count) const;
  Passage document_of(int64_t record) const;

  Config config_;
  std::unique_ptr<Tokenizer> tokenizer_;
  std::unique_ptr<RecordTask> task_;
  BatchLayout layout_;
  std::vector<Source> sources_;
  std::vector<int64_t> shares_;  // of each source that is trained on; those come first
  std::vector<float> references_;
};

// Gives the full, random samples of a benchmark what the task needs of them.
void suit_random_batch(const Config& config, Batch& batch);

}  // namespace quaver::data
