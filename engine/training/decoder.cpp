#include <algorithm>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "engine/data/document_encoder.h"
#include "engine/hub/carried_files.h"
#include "engine/training/continuation.h"
#include "engine/training/pitfalls.h"
#include "engine/training/responder.h"

namespace quaver {
namespace {

// Whether `text` ends with the start of `ending`, which may take several tokens.
bool ends_inside(std::string_view text, std::string_view ending) {
  while (!ending.empty() && !text.ends_with(ending)) ending.remove_suffix(1);
  return !ending.empty();
}

// One prompt, and what has been drawn for it.
struct Draft {
  std::vector<int32_t> source;  // an encoder's input
  std::vector<int32_t> ids;
  std::size_t unspoken = 0;         // the first of `ids`, which are no part of the text
  std::string ending;               // a text that ends it, besides the stop ids
  std::optional<std::string> echo;  // the prompt, if the reply starts with it
  std::size_t written = 0;          // of the decoded text
  std::string completion;
  int64_t drawn = 0;
  bool is_done = false;
};

// Continues prompts, or answers them with an encoder and a decoder.
class TextDecoder final : public Responder {
 public:
  TextDecoder(const Inference& inference, const TextSink& stream)
      : inference_(inference),
        config_(inference.config()),
        tokenizer_(inference.tokenizer()),
        stream_(stream),
        encoder_(tokenizer_, config_.data, config_.model.task),
        stops_(stop_ids(carried_files(inference.folder(), config_.model), tokenizer_.special())) {
    if (!has_encoder() && config_.model.layer.mask != MaskType::causal)
      throw InputError("model.mask is not causal, so this decoder cannot continue a prompt");
  }

  void add(Prompt prompt) override {
    Draft draft;
    if (has_encoder()) {
      draft.source = inference_.checked(encoder_.prompt(std::move(prompt.text)));
      draft.ids = inference_.checked({inference_.required(tokenizer_.special().pad, "padding")});
    } else if (prompt.chat) {
      data::ChatPrompt laid_out = encoder_.chat_prompt(*std::move(prompt.chat));
      draft.ids = inference_.checked(std::move(laid_out.ids));
      draft.ending = std::move(laid_out.ending);
    } else {
      draft.ids = inference_.checked(encoder_.prompt(prompt.text));
      draft.echo = std::move(prompt.text);
    }
    draft.unspoken = draft.echo ? 0 : draft.ids.size();
    draft.written = decoded(draft).size();
    drafts_.push_back(std::move(draft));
  }

  void run(const ReplySink& take) override {
    fit_prompts();
    int64_t longest = 0;
    for (const Draft& draft : drafts_) longest = std::max(longest, std::ssize(draft.ids));
    const int64_t most = has_encoder() ? config_.data.target_sequence : config_.data.sequence;
    const int64_t window = std::min(most, longest + std::min(most, inference_.options().max_tokens));
    // Rotary frequencies that stretch follow the window, so a text has the larger one only once it needs
    // that.
    const int64_t unstretched = unstretched_length(config_.model).value_or(window);
    if (unstretched < window) decode_all(unstretched, unstretched, take);
    if (unstretched < window && given_ < drafts_.size() &&
        config_.model.rope.scaling == RopeScaling::dynamic) {
      log::warn(
          "past the model's {} positions, dynamic scaling stretches for {} tokens: what data.sequence and "
          "--max-tokens allow",
          unstretched, window);
    }
    decode_all(window, INT64_MAX, take);
  }

 private:
  bool has_encoder() const { return config_.model.decoder_layers > 0; }

  std::string decoded(const Draft& draft) const {
    return tokenizer_.decode(std::span(draft.ids).subspan(draft.unspoken));
  }

  // Cuts each source to the sequence, and warns of the longest prompt that does not fit.
  void fit_prompts() {
    const int64_t most = config_.data.sequence;
    int64_t longest = 0;
    int64_t count = 0;
    for (Draft& draft : drafts_) {
      const int64_t size = std::ssize(has_encoder() ? draft.source : draft.ids);
      if (size <= most) continue;
      longest = std::max(longest, size);
      ++count;
      if (has_encoder())
        draft.source.erase(draft.source.begin() + most - 1, draft.source.end() - 1);  // its end stays
    }
    if (count == 0) return;
    const std::string others = drafts_.size() > 1 ? fmt::format(". {} prompts are too long", count) : "";
    if (has_encoder())
      return log::warn("The prompt is cut from {} tokens to data.sequence, {}{}", longest, most, others);
    log::warn("The model sees only the last {} of the prompt's {} tokens; that is data.sequence{}", most,
              longest, others);
  }

  // Takes each unfinished text as far as `limit` tokens.
  void decode_all(int64_t window, int64_t limit, const ReplySink& take) {
    std::vector<Draft*> open;
    int64_t longest_source = 0;
    for (Draft& draft : drafts_) {
      if (!draft.is_done && std::ssize(draft.ids) <= limit) open.push_back(&draft);
      longest_source = std::max(longest_source, std::ssize(draft.source));
    }
    if (open.empty()) return;
    const BatchLayout layout = has_encoder()
                                   ? BatchLayout{.sequence = inference_.sequence_for(longest_source),
                                                 .target_sequence = window,
                                                 .padded = true}
                                   : BatchLayout{.sequence = window};
    // All samples of a pass share a relative bias, so they must be equally long, as an encoder's answers are.
    const bool alone = !has_encoder() && config_.model.positions == Positions::relative;
    const std::unique_ptr<Learner> learner =
        inference_.load(layout, Purpose::generate, alone ? 1 : std::ssize(open));
    if (stream_ && open.front()->drawn == 0) stream_(open.front()->echo.value_or(""));
    const auto size = static_cast<std::size_t>(learner->micro_batch());
    for (std::size_t first = 0; first < open.size(); first += size) {
      decode_batch(*learner, std::span(open).subspan(first, std::min(size, open.size() - first)), limit);
      for (; given_ < drafts_.size() && drafts_[given_].is_done; ++given_) {
        const Draft& draft = drafts_[given_];
        take({.text = draft.echo.value_or("") + draft.completion,
              .completion = draft.echo ? std::optional(draft.completion) : std::nullopt});
      }
      if (!stream_) log::progress(fmt::format("generating: {} of {} prompts", given_, drafts_.size()));
    }
  }

  void decode_batch(Learner& learner, std::span<Draft* const> group, int64_t limit) {
    Batch batch = blank_batch(learner.layout(), learner.micro_batch());
    for (int64_t sample = 0; has_encoder() && sample < std::ssize(group); ++sample) {
      std::ranges::copy(group[sample]->source, batch.tokens.begin() + sample * learner.layout().sequence);
      batch.lengths[sample] = static_cast<int32_t>(group[sample]->source.size());
    }
    // A text that has ended, and a place that no prompt has, go on with token 0.
    std::vector<std::vector<int32_t>> texts(batch.samples, {0});
    for (std::size_t sample = 0; sample < group.size(); ++sample) {
      texts[sample] = group[sample]->ids;
      if (inference_.options().max_tokens == 0) finish(*group[sample], "");
    }
    const auto is_open = [&](const Draft* draft) {
      return !draft->is_done && std::ssize(draft->ids) <= limit;
    };
    Continuation continuation(learner, std::move(batch));
    while (std::ranges::any_of(group, is_open)) {
      std::vector<float> logits = continuation.logits_after({texts.begin(), texts.end()});
      const std::size_t vocab = logits.size() / texts.size();
      for (std::size_t sample = 0; sample < texts.size(); ++sample) {
        const bool draws = sample < group.size() && is_open(group[sample]);
        texts[sample].push_back(
            draws ? extend(*group[sample], std::span(logits).subspan(sample * vocab, vocab)) : 0);
      }
    }
  }

  // Draws a token, and returns it.
  int32_t extend(Draft& draft, std::span<float> logits) {
    const int32_t next = inference_.draw(logits, &draft - drafts_.data(), draft.drawn++);
    const bool stops = std::ranges::count(stops_, next) > 0;
    if (!stops) draft.ids.push_back(next);
    const bool is_last = stops || draft.drawn == inference_.options().max_tokens;
    if (!is_last && !stream_ && draft.ending.empty()) return next;
    const std::string text = decoded(draft);
    const std::size_t end = draft.ending.empty() ? std::string::npos : text.find(draft.ending);
    if (is_last || end != std::string::npos) {
      finish(draft, text.substr(0, end));
    } else if (!text.ends_with("\uFFFD") && !ends_inside(text, draft.ending)) {
      // A token can end inside a character, which decodes as U+FFFD until the next one completes it.
      write_rest(draft, text);
    }
    return next;
  }

  void finish(Draft& draft, std::string_view text) {
    write_rest(draft, text);
    draft.is_done = true;
  }

  void write_rest(Draft& draft, std::string_view text) {
    if (text.size() <= draft.written) return;
    const std::string_view rest = text.substr(std::exchange(draft.written, text.size()));
    draft.completion += rest;
    if (stream_) stream_(rest);
  }

  const Inference& inference_;
  const Config& config_;
  const Tokenizer& tokenizer_;
  const TextSink& stream_;
  data::DocumentEncoder encoder_;
  std::vector<int32_t> stops_;
  std::vector<Draft> drafts_;
  std::size_t given_ = 0;  // the replies so far
};

}  // namespace

std::unique_ptr<Responder> make_decoder(const Inference& inference, const TextSink& stream) {
  return std::make_unique<TextDecoder>(inference, stream);
}

}  // namespace quaver
