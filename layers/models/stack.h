#pragma once

#include <deque>

#include "layers/models/model_spec.h"
#include "layers/transformer_layer.h"

namespace quaver {

struct StackSpec {
  std::string prefix;  // of its parameters' names: "", "encoder." or "decoder."
  int64_t layers = 0;
  int64_t sequence = 0;
  LayerType type = LayerType::encoder;
  MaskType mask = MaskType::causal;
  float output_scale = 1;
};

// Token ids, and whatever of the rest the batch has.
struct StackInputs {
  Tensor tokens;
  Tensor token_types;
  Sequences sequences;
  AttentionContext cross;
  KeyCache* cache = nullptr;
};

// Embeddings, position encoding, layers and the last norm: from token ids to hidden states. Peers each hold
// a share of the rows in between, and all get all hidden states.
class Stack {
 public:
  struct Saved {
    LayerContext context;  // what all layers share
    std::vector<TransformerLayer::Saved> layers;
    Norm::Saved last_norm;
  };

  Stack(Builder& builder, const ModelSpec& model, const StackSpec& spec, Parameter& token_table);
  Stack(const Stack&) = delete;
  Stack& operator=(const Stack&) = delete;

  // Puts its constant tables on the device.
  void allocate(Device& device, const ModelSpec& model);

  Tensor forward(const Step& pass, const StackInputs& inputs, Saved& saved) const;
  // `dhidden` is the same on all peers, unless it `is_term`: this rank's, of a sum over them. `dmemory`
  // receives such a term of the gradient of a decoder's memory.
  void backward(const Step& pass, Tensor dhidden, bool is_term, const StackInputs& inputs, Saved saved,
                const Tensor& dmemory = {}) const;

 private:
  std::array<Lookup, 3> lookups(const StackInputs& inputs, Tensor (*table_of)(const Parameter*)) const;
  // The pass over its own rows, whose padding only some masks hide.
  Step own_step(const Step& step, const StackInputs& inputs) const;
  Residual embed(const Step& step, const StackInputs& inputs) const;
  void embed_grad(const Step& step, const StackInputs& inputs, Tensor dembedded) const;
  AttentionContext self_context(const Step& step, const StackInputs& inputs) const;
  // With what is that layer's own.
  LayerContext context_at(std::size_t index, LayerContext shared) const;

  StackSpec spec_;
  const Peers* peers_;
  Parameter* tokens_;
  int64_t position_offset_;
  int64_t window_;
  float embedding_scale_;
  std::vector<bool> windowed_;  // the layers in which the window hides anything
  Parameter* positions_ = nullptr;
  Parameter* token_types_ = nullptr;
  Parameter* relative_bias_ = nullptr;
  std::optional<Norm> embedding_norm_;
  DropoutSite embedding_dropout_;
  std::deque<TransformerLayer> layers_;
  std::vector<Unit*> units_;  // of each layer
  std::optional<Norm> last_norm_;
  std::vector<Tensor> angles_;  // of each layer; those that rotate alike share a table
  Tensor buckets_;
  Tensor hidden_keys_;
};

// A matrix that is read by rows, as a lookup table.
Parameter& add_table(Builder& builder, const std::string& name, int64_t rows, int64_t cols, float deviation,
                     int64_t multiple = 1, Axis split = Axis::none);

}  // namespace quaver
