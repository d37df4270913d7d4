#pragma once

#include "engine/data/tasks/objective.h"
#include "engine/data/tasks/record_shard.h"

// The tasks of `model.task`, in which each record is one sample.
namespace quaver::data {

// A record's document in a shard starts with its Fate. The rest is the task's own.
enum class Fate : uint8_t { whole, cut, dropped };

class RecordTask {
 public:
  virtual ~RecordTask() = default;

  virtual RecordEncoder encoder_for(const std::filesystem::path& file) const = 0;
  // Writes over a blank row, from a document that is not dropped.
  virtual void fill(const Passage& document, const Row& row) const = 0;
  // Why a record is dropped.
  virtual const char* lack() const = 0;
};

// All keep their arguments. The first two need the model's labels.
std::unique_ptr<RecordTask> make_classify(const Config& config, const Tokenizer& tokenizer);
std::unique_ptr<RecordTask> make_tag(const Config& config, const Tokenizer& tokenizer);
std::unique_ptr<RecordTask> make_preference(const Config& config, const Tokenizer& tokenizer);

BatchLayout record_layout(const Config& config);

inline void start_document(Fate fate, EncodedDocuments& out) {
  out.starts.push_back(std::ssize(out.tokens));
  out.tokens.push_back(static_cast<uint32_t>(fate));
}

// The words of a record to tag. `value` is a list of strings.
std::vector<std::string> words_of(JsonTree value);

}  // namespace quaver::data
