#include "engine/data/tasks/label_inputs.h"
#include "engine/data/tasks/labels.h"
#include "engine/data/tasks/record_task.h"

namespace quaver::data {
namespace {

// A document has its fate, the label, where the second text starts, and the ids.
class Classify final : public RecordTask {
 public:
  Classify(const Config& config, const Tokenizer& tokenizer) : config_(config), inputs_(config, tokenizer) {}

  RecordEncoder encoder_for(const std::filesystem::path& file) const override {
    LabelReader reader(config_, file);
    const uint64_t fingerprint = reader.fingerprint();
    return {fingerprint,
            {"text", "text_pair", "label"},
            [this, labels = std::move(reader)](RecordFields& record, EncodedDocuments& out) {
              encode(record, labels, out);
            }};
  }

  void fill(const Passage& document, const Row& row) const override {
    inputs_.place({.ids = {document.ids.begin() + 3, document.ids.end()}, .second = document.ids[2]}, row);
    row.targets[0] = document.ids[1];
  }

  const char* lack() const override { return "no label, or no text"; }

 private:
  void encode(RecordFields& record, const LabelReader& labels, EncodedDocuments& out) const {
    std::string text = record.take_text(record.require("text"));
    JsonTree* pair =
        record.names().contains("text_pair") ? record.require("text_pair") : record.find("text_pair");
    const LabelInput input = inputs_.of_text(
        std::move(text), pair != nullptr ? std::optional(record.take_text(pair)) : std::nullopt);
    const int32_t label = labels.id_of(record.take("label"));
    if (label == kNoTarget || input.ids.empty()) return start_document(Fate::dropped, out);
    start_document(input.is_cut ? Fate::cut : Fate::whole, out);
    out.tokens.insert(out.tokens.end(), {static_cast<uint32_t>(label), static_cast<uint32_t>(input.second)});
    out.tokens.insert(out.tokens.end(), input.ids.begin(), input.ids.end());
  }

  const Config& config_;
  LabelInputs inputs_;
};

}  // namespace

std::unique_ptr<RecordTask> make_classify(const Config& config, const Tokenizer& tokenizer) {
  return std::make_unique<Classify>(config, tokenizer);
}

}  // namespace quaver::data
