#pragma once

#include <optional>
#include <string>
#include <vector>

#include "layers/layer_spec.h"
#include "layers/lora_spec.h"

namespace quaver {

constexpr int64_t kMostLayers = 4096;
constexpr int64_t kMostLabels = 1 << 16;

// What a model learns from its data. It picks the objective, the special tokens and the head.
enum class Task : uint8_t { next_token, masked_tokens, hidden_spans };
// What `model.task` has it learn instead.
enum class Tuning : uint8_t { none, classify, tag, preference };
// What lies before the projection to labels: a dense layer and that activation, only when a whole text gets
// one label; or always the masked head's transform.
enum class Pooler : uint8_t { none, tanh, relu, transform };
enum class Positions : uint8_t { learned, rotary, relative };
enum class RopeScaling : uint8_t { none, linear, dynamic, banded, yarn, longrope };

struct RopeSpec {
  double theta = 10000;
  RopeScaling scaling = RopeScaling::none;
  double factor = 1;
  double low_freq_factor = 1;         // banded
  double high_freq_factor = 4;        // banded
  int64_t original_positions = 8192;  // not dynamic scaling's, which starts at ModelSpec::max_positions
  double beta_fast = 32;              // yarn
  double beta_slow = 1;               // yarn
  double attention_factor = 0;  // yarn and longrope: multiplies cosines and sines; 0 follows from `factor`
  std::vector<double> short_factors;  // longrope: each pair's divisor, within the original length
  std::vector<double> long_factors;   // and in a longer text

  bool operator==(const RopeSpec&) const = default;
};

// One layer of a stack.
struct LayerPlan {
  LayerSpec spec;
  int64_t window = 0;
  std::optional<RopeSpec> rope;  // absent if it rotates nothing
};

// A whole model, with every default resolved.
struct ModelSpec {
  std::string family;  // only a label here; empty is the default one
  Task task = Task::next_token;
  int64_t layers = 12;
  int64_t decoder_layers = 0;  // above 0 only for an encoder-decoder
  int64_t vocab = 256;
  LayerSpec layer;  // what its layers have in common; see layer_at

  // Above 0, a query sees only the keys that are fewer than this many places from it.
  int64_t window = 0;
  std::vector<bool> window_layers = {true};  // which layers have it; the list repeats

  Positions positions = Positions::learned;
  int64_t max_positions = 1024;
  int64_t position_offset = 0;  // unused rows at the start of a learned table
  RopeSpec rope;
  double window_rope_theta = 0;  // above 0, the windowed layers have an unscaled table with this base
  double rotary_share = 1;       // of each head; see rotary_width
  std::vector<bool> rotary_layers = {true};  // as window_layers
  int64_t relative_buckets = 32;
  int64_t relative_max_distance = 128;
  int64_t token_types = 0;

  bool embedding_norm = false;    // a norm follows the embeddings, and the first layer starts with none
  bool scale_embeddings = false;  // by sqrt(hidden)
  float embedding_std = 0;        // of the token table, if above 0; see token_std
  bool output_dropout = false;    // dropout follows each stack's last norm

  bool tied = true;                  // the head reads the token embedding
  bool shrinks_tied_output = false;  // a tied head's input is divided by sqrt(hidden)
  bool head_bias = false;
  bool zero_head = false;  // an untied head starts at zero

  Tuning tuning = Tuning::none;
  std::vector<std::string> labels;  // empty until the data has shown them; there are two then
  Pooler pooler = Pooler::none;
  bool mean_pooling = false;  // a text's label comes from the mean of its rows
  float preference_beta = 0.1F;

  // For MaskType::arbitrary: [sequence, sequence], non-zero where a query may not see a key.
  std::vector<uint8_t> hidden_keys;
  // Shell patterns; a parameter whose name matches one is not trained.
  std::vector<std::string> frozen;
  LoraSpec lora;  // if on, only it, a head for labels and what it names are trained

  bool has_labels() const { return tuning == Tuning::classify || tuning == Tuning::tag; }
  LayerPlan layer_at(int64_t index) const;
  // The deviation of a new token table.
  float token_std() const;
  // How many elements of a head rotate: the first half of that many in each half of the head.
  int64_t rotary_width() const {
    return static_cast<int64_t>(static_cast<double>(layer.head_dim) * rotary_share);
  }
};

// The shortest list that gives `layers` layers the same flags as `flags` does, when both repeat.
std::vector<bool> shortest_cycle(const std::vector<bool>& flags, int64_t layers);

}  // namespace quaver
