#include <algorithm>

#include "core/error.h"
#include "engine/data/tasks/label_inputs.h"
#include "engine/data/tasks/labels.h"
#include "engine/data/tasks/record_task.h"

namespace quaver::data {
namespace {

// A document has its fate, the ids, and then for each id 1 + its tag, or 0 if it is no target.
class Tag final : public RecordTask {
 public:
  Tag(const Config& config, const Tokenizer& tokenizer) : config_(config), inputs_(config, tokenizer) {}

  RecordEncoder encoder_for(const std::filesystem::path& file) const override {
    LabelReader reader(config_, file);
    const uint64_t fingerprint = reader.fingerprint();
    return {fingerprint,
            {"tokens", "tags"},
            [this, labels = std::move(reader)](RecordFields& record, EncodedDocuments& out) {
              encode(record, labels, out);
            }};
  }

  void fill(const Passage& document, const Row& row) const override {
    const auto tags = document.ids.begin() + 1 + document.size() / 2;
    inputs_.place({.ids = {document.ids.begin() + 1, tags}}, row);
    std::transform(tags, document.ids.end(), row.targets.begin(), [](int32_t stored) { return stored - 1; });
  }

  const char* lack() const override { return "no tagged word"; }

 private:
  void encode(RecordFields& record, const LabelReader& labels, EncodedDocuments& out) const {
    const std::vector<std::string> words = words_of(record.take("tokens"));
    JsonTree tags = record.take("tags");
    unpack_json(tags);
    if (!tags.is_array()) throw InputError("the tags must be a list, found {}", tags.type_name());
    if (tags.children.size() != words.size())
      throw InputError("there are {} tags for {} words", tags.children.size(), words.size());
    const LabelInput input = inputs_.of_words(words);
    std::vector<uint32_t> stored(input.ids.size());
    for (std::size_t word = 0; word < words.size(); ++word) {
      const int32_t tag = labels.id_of(tags.children[word]);
      if (input.word_starts[word] >= 0) stored[input.word_starts[word]] = tag + 1;
    }
    if (std::ranges::count(stored, 0U) == std::ssize(stored)) return start_document(Fate::dropped, out);
    start_document(input.is_cut ? Fate::cut : Fate::whole, out);
    out.tokens.insert(out.tokens.end(), input.ids.begin(), input.ids.end());
    out.tokens.insert(out.tokens.end(), stored.begin(), stored.end());
  }

  const Config& config_;
  LabelInputs inputs_;
};

}  // namespace

std::vector<std::string> words_of(JsonTree value) {
  unpack_json(value);
  if (!value.is_array()) throw InputError("the words must be a list, found {}", value.type_name());
  std::vector<std::string> words;
  for (JsonTree& word : value.children) words.push_back(take_string(&word, value.key));
  return words;
}

std::unique_ptr<RecordTask> make_tag(const Config& config, const Tokenizer& tokenizer) {
  return std::make_unique<Tag>(config, tokenizer);
}

}  // namespace quaver::data
