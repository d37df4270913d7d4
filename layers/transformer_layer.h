#pragma once

#include "layers/attention_block.h"
#include "layers/layer_norm_mlp.h"

namespace quaver {

enum class LayerType : uint8_t { encoder, decoder };  // a decoder layer has cross attention

struct LayerContext {
  AttentionContext self;
  AttentionContext cross;
};

// Self-attention, cross attention in a decoder, and an MLP. It must not move once it has run, as its
// Residual points into it.
class TransformerLayer {
 public:
  struct Saved {
    AttentionBlock::Saved self;
    AttentionBlock::Saved cross;
    LayerNormMLP::Saved mlp;
    Norm::Saved self_branch;
    Norm::Saved mlp_branch;
    Norm::Saved join;
  };

  // `stack_depth` is the number of layers in its stack, which the scaled init needs.
  TransformerLayer(Builder& builder, const std::string& name, const LayerSpec& spec, LayerType type,
                   int64_t stack_depth);

  Residual forward(const Step& step, Residual in, const LayerContext& context, Saved& saved) const;
  ResidualGrad backward(const Step& step, ResidualGrad grad, const LayerContext& context, Saved saved) const;

 private:
  AttentionBlock self_;
  std::optional<AttentionBlock> cross_;
  LayerNormMLP mlp_;
  std::optional<Norm> output_norm_;
  std::optional<Norm> self_branch_norm_;
  std::optional<Norm> mlp_branch_norm_;
  std::optional<Norm> join_;  // adds the first of two parallel branches to the stream
};

// The deviation of a projection that writes into the residual stream.
float output_std(const LayerSpec& spec, int64_t inputs, int64_t stack_depth);

}  // namespace quaver
