#pragma once

#include "engine/data/record.h"
#include "engine/tokenizers/tokenizer.h"
#include "engine/training/generation.h"
#include "engine/training/learner.h"

// The kinds of generation, and what they share.
namespace quaver {

struct Prompt {
  std::string text;
  std::optional<std::string> pair;                // a classifier's second text
  std::optional<std::vector<std::string>> words;  // a tagger's; if absent, `text` is split at white space
  std::optional<data::Chat> chat;                 // a decoder's, in the place of `text`
};

// A trained model that is about to run.
class Inference {
 public:
  Inference(ModelFolder model, const std::vector<std::string>& overrides, SamplingOptions options);

  const ModelFolder& folder() const { return model_; }
  const Config& config() const { return config_; }
  const Tokenizer& tokenizer() const { return *tokenizer_; }
  const SamplingOptions& options() const { return options_; }

  // With as large a micro-batch as fits, for that many prompts.
  std::unique_ptr<Learner> load(const BatchLayout& layout, Purpose purpose, int64_t prompts) const;
  // The `index`-th draw for prompt number `prompt`. A row of the head that has no token is never drawn.
  int32_t draw(std::span<float> logits, int64_t prompt, int64_t index) const;
  // That of an encoder for texts of this length. A mask file fits only the sequence that it was made for.
  int64_t sequence_for(int64_t length) const;

  // These throw InputError.
  std::vector<int32_t> checked(std::vector<int32_t> ids) const;
  int32_t required(std::optional<int32_t> id, const char* token) const;

 private:
  ModelFolder model_;
  Config config_;
  std::unique_ptr<Tokenizer> tokenizer_;
  SamplingOptions options_;
};

class Responder {
 public:
  virtual ~Responder() = default;

  // Throws an InputError that has the cause alone.
  virtual void add(Prompt prompt) = 0;
  // Replies to all, in their order.
  virtual void run(const ReplySink& take) = 0;
};

// All keep their arguments. `stream` gets the text of a single prompt as it grows, and may be empty.
std::unique_ptr<Responder> make_decoder(const Inference& inference, const TextSink& stream);
std::unique_ptr<Responder> make_mask_filler(const Inference& inference);
std::unique_ptr<Responder> make_labeller(const Inference& inference);

}  // namespace quaver
