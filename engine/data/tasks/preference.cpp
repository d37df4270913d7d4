#include "kernels/math/preference.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/error.h"
#include "engine/data/messages.h"
#include "engine/data/tasks/record_task.h"
#include "engine/data/tasks/tasks.h"
#include "engine/data/token_view.h"

namespace quaver::data {
namespace {

using Messages = std::vector<Message>;
// The chosen example, then the rejected one.
using Rivals = std::array<Record, 2>;

bool same_tree(const JsonTree& one, const JsonTree& other) {
  return one.key == other.key && one.text == other.text &&
         std::ranges::equal(one.children, other.children, same_tree);
}

// It ends between characters, and leaves a last space to the words that follow.
std::size_t shared_prefix(const std::string& one, const std::string& other) {
  auto size = static_cast<std::size_t>(std::ranges::mismatch(one, other).in1 - one.begin());
  while (size > 0 && (static_cast<uint8_t>(one[size]) & 0xC0) == 0x80) --size;
  return size > 0 && one[size - 1] == ' ' ? size - 1 : size;
}

Rivals text_rivals(const std::string& system, JsonTree prompt, std::array<JsonTree, 2>& answers) {
  std::array texts = {take_string(&answers[0], "chosen"), take_string(&answers[1], "rejected")};
  const std::size_t shared = prompt.is_null() ? shared_prefix(texts[0], texts[1]) : 0;
  std::string lead = system.empty() ? "" : system + "\n\n";
  lead += prompt.is_null() ? texts[0].substr(0, shared) : take_string(&prompt, "prompt");
  return {Record{Record::Kind::pair, texts[0].substr(shared), lead},
          Record{Record::Kind::pair, texts[1].substr(shared), lead}};
}

// Only the answers after the point where the two part are trained.
Rivals chat_rivals(const std::string& system, JsonTree prompt, std::array<JsonTree, 2>& answers,
                   Notes& notes) {
  std::array<Messages, 2> chats;
  for (std::size_t side = 0; side < 2; ++side) {
    chats[side] = answers[side].is_string()
                      ? Messages{Message::of("assistant", std::move(answers[side].text))}
                      : take_messages(answers[side], notes);
  }
  Messages lead;
  if (prompt.is_array()) lead = take_messages(prompt, notes);
  // Beside whole chats, a prompt that is text only repeats their question.
  if (prompt.is_string() && chats[0].front().is_answer())
    lead = {Message::of("user", std::move(prompt.text))};
  if (!system.empty() && (lead.empty() ? chats[0] : lead).front().role != "system")
    lead.insert(lead.begin(), Message::of("system", system));
  const auto is_same = [](const Message& one, const Message& other) {
    return same_tree(one.members, other.members);
  };
  const int64_t shared =
      std::ssize(lead) + (std::ranges::mismatch(chats[0], chats[1], is_same).in1 - chats[0].begin());
  Rivals rivals;
  for (std::size_t side = 0; side < 2; ++side) {
    chats[side].insert(chats[side].begin(), lead.begin(), lead.end());
    for (int64_t index = 0; index < shared; ++index) chats[side][index].is_trained = false;
    rivals[side] = {.kind = Record::Kind::chat, .chat = {std::move(chats[side])}};
  }
  return rivals;
}

// A document has its fate, the size of the chosen example, and both examples. Each is a segment of the
// sample.
class Preference final : public RecordTask {
 public:
  Preference(const Config& config, const Tokenizer& tokenizer)
      : config_(config), examples_(tokenizer, config.data, config.model.task) {}

  RecordEncoder encoder_for(const std::filesystem::path& /*file*/) const override {
    return {examples_.fingerprint(),
            {"prompt", "chosen", "rejected", "system", "tools", "documents", "chat_template_kwargs"},
            [this](RecordFields& record, EncodedDocuments& out) { encode(record, out); }};
  }

  void fill(const Passage& document, const Row& row) const override {
    const std::array<int64_t, 3> bounds = {2, 2 + document.ids[1], document.size()};
    int64_t place = 0;
    int32_t side = kOpensPair;
    for (int32_t segment = 0; segment < 2; ++segment, side = kRejected) {
      for (int64_t i = bounds[segment]; i + 1 < bounds[segment + 1]; ++i, ++place) {
        row.tokens[place] = document.ids[i];
        row.segments[place] = segment;
        row.positions[place] = static_cast<int32_t>(i - bounds[segment]);
        if (document.is_context(i + 1)) continue;
        row.targets[place] = document.ids[i + 1];
        row.sides[place] = std::exchange(side, segment == 0 ? kChosen : kRejected);
      }
    }
    set_length(row, place);
    std::ranges::fill(row.segments.subspan(place), 2);
    std::ranges::fill(row.positions.subspan(place), 0);
  }

  const char* lack() const override { return "a side with no answer of its own within data.sequence"; }

 private:
  Rivals read(RecordFields& record) const {
    std::array answers = {record.take("chosen"), record.take("rejected")};
    JsonTree* given = record.names().contains("prompt") ? record.require("prompt") : record.find("prompt");
    JsonTree prompt = given != nullptr ? record.take(given) : JsonTree{};
    JsonTree* stated = record.find("system");
    const std::string system = stated != nullptr ? record.take_text(stated) : "";
    if (!prompt.is_array() && !answers[0].is_array() && !answers[1].is_array())
      return text_rivals(system, std::move(prompt), answers);
    Rivals rivals = chat_rivals(system, std::move(prompt), answers, record.notes());
    if (examples_.has_template())
      rivals[0].chat.variables = rivals[1].chat.variables = take_chat_variables(record);
    return rivals;
  }

  void encode(RecordFields& record, EncodedDocuments& out) const {
    const auto most = static_cast<std::size_t>(config_.data.sequence + 1);
    Rivals rivals = read(record);
    std::array<EncodedDocuments, 2> sides;
    Fate fate = Fate::whole;
    for (std::size_t side = 0; side < 2; ++side) {
      examples_.add_record(std::move(rivals[side]), sides[side]);
      std::vector<uint32_t>& tokens = sides[side].tokens;
      if (tokens.size() > most) fate = std::max(fate, Fate::cut);
      tokens.resize(std::min(tokens.size(), most));
      while (!tokens.empty() && tokens.back() >= kPromptBit) tokens.pop_back();
      if (tokens.size() < 2) fate = Fate::dropped;
      for (const uint32_t token : tokens) require_known(token & ~kPromptBit, config_.model.vocab);
    }
    sides[1].notes.chats = 0;  // it is one record
    for (const EncodedDocuments& side : sides) out.notes.merge(side.notes);
    start_document(fate, out);
    if (fate == Fate::dropped) return;
    out.tokens.push_back(static_cast<uint32_t>(sides[0].tokens.size()));
    for (const EncodedDocuments& side : sides)
      out.tokens.insert(out.tokens.end(), side.tokens.begin(), side.tokens.end());
  }

  const Config& config_;
  DocumentEncoder examples_;
};

}  // namespace

std::unique_ptr<RecordTask> make_preference(const Config& config, const Tokenizer& tokenizer) {
  return std::make_unique<Preference>(config, tokenizer);
}

}  // namespace quaver::data
