#pragma once

#include <optional>
#include <string>
#include <vector>

#include "layers/layer_spec.h"
#include "layers/lora_spec.h"

namespace quaver {

enum class Family : uint8_t { gpt, bert, t5, llama, internlm, qwen2 };
// What a model learns from its data. It picks the objective, the special tokens and the head.
enum class Task : uint8_t { next_token, masked_tokens, hidden_spans };
enum class Positions : uint8_t { learned, rotary, relative };
enum class RopeScaling : uint8_t { none, linear, dynamic, banded };

struct RopeSpec {
  double theta = 10000;
  RopeScaling scaling = RopeScaling::none;
  double factor = 1;
  double low_freq_factor = 1;         // banded
  double high_freq_factor = 4;        // banded
  int64_t original_positions = 8192;  // banded; dynamic scaling starts at ModelSpec::max_positions

  bool operator==(const RopeSpec&) const = default;
};

// One layer of a stack.
struct LayerPlan {
  LayerSpec spec;
  std::optional<RopeSpec> rope;  // absent if it rotates nothing
};

// A whole model, with every default resolved.
struct ModelSpec {
  Family family = Family::gpt;
  Task task = Task::next_token;
  int64_t layers = 12;
  int64_t decoder_layers = 0;  // above 0 only for an encoder-decoder
  int64_t vocab = 256;
  LayerSpec layer;  // what its layers have in common; see layer_at

  Positions positions = Positions::learned;
  int64_t max_positions = 1024;
  RopeSpec rope;
  int64_t relative_buckets = 32;
  int64_t relative_max_distance = 128;
  int64_t token_types = 0;

  bool embedding_norm = false;  // a norm follows the embeddings
  float embedding_std = 0;      // of the token table, if above 0; see token_std
  bool output_dropout = false;  // dropout follows each stack's last norm

  bool tied = true;                  // the head reads the token embedding
  bool shrinks_tied_output = false;  // a tied head's input is divided by sqrt(hidden)
  bool head_bias = false;
  bool zero_head = false;  // an untied head starts at zero

  // For MaskType::arbitrary: [sequence, sequence], non-zero where a query may not see a key.
  std::vector<uint8_t> hidden_keys;
  // Shell patterns; a parameter whose name matches one is not trained.
  std::vector<std::string> frozen;
  LoraSpec lora;  // if on, nothing else is trained

  LayerPlan layer_at(int64_t index) const;
  // The deviation of a new token table.
  float token_std() const;
};

// What makes a family: its norms, positions, activation, biases and tying. T5 is v1.1; v1.0 is the
// same with an ungated ReLU and a tied head. Sizes keep ModelSpec's defaults.
ModelSpec family_defaults(Family family);

// The usual FFN width of a family.
int64_t default_ffn(Family family, int64_t hidden);

}  // namespace quaver
