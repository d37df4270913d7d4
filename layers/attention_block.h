#pragma once

#include <optional>

#include "layers/key_cache.h"
#include "layers/layer_norm_linear.h"
#include "layers/query_key_norm.h"

namespace quaver {

// What all layers of a stack share for one kind of attention. Every tensor is optional; the mask and
// the bias are those of AttentionInputs.
struct AttentionContext {
  bool causal = false;
  int64_t window = 0;
  Tensor hidden_keys;
  Tensor bias;
  Tensor dbias;
  Tensor angles;  // rotary embedding; see Rotate. A norm of queries and keys needs some.
  Tensor memory;  // cross attention: the encoder's output [B * K, D]
  Sequences memory_sequences;
  Tensor dmemory;  // backward adds this rank's term; its rows are rounded up to 16, as block scales need
  KeyCache* cache = nullptr;
};

enum class AttentionKind : uint8_t { self, cross };

// norm, projections, attention and the output projection. Self-attention makes Q, K and V in one GEMM;
// cross attention makes K and V from the context's memory.
class AttentionBlock {
 public:
  struct Saved {
    LayerNormLinear::Saved input;
    Operand memory;
    Tensor projected;         // [N, Q | K | V], or Q alone
    Tensor projected_memory;  // [B * K, K | V]: of the memory, or from a cache
    Tensor normalized;        // [N, Q | K], if they have a norm
    QueryKeyNorm::Saved norms;
    Tensor out;
    Tensor stats;
    Operand out_operand;
  };

  AttentionBlock(Builder& builder, const std::string& name, const LayerSpec& spec, AttentionKind kind,
                 float output_std);

  Residual forward(const Step& step, Residual in, const AttentionContext& context, Saved& saved) const;
  ResidualGrad backward(const Step& step, ResidualGrad grad, const AttentionContext& context,
                        Saved saved) const;

 private:
  struct Qkv {
    Tensor q, k, v;
  };

  // From the norm's output to the output projection's input.
  void attend(const Step& step, const AttentionContext& context, Saved& saved) const;
  Qkv split(const Tensor& projected, const Tensor& projected_memory) const;
  AttentionInputs inputs(const Step& step, const AttentionContext& context, const Saved& saved) const;
  Tensor queries_and_keys(const Tensor& projected) const;
  Rotate rotation(const Step& step, const AttentionContext& context, const Tensor& projected,
                  bool inverse) const;

  LayerSpec spec_;
  OwnHeads heads_;
  LayerNormLinear input_;
  std::optional<QueryKeyNorm> qk_norm_;
  std::optional<Linear> memory_;
  Linear out_;
  DropoutSite attention_dropout_;
  DropoutSite branch_dropout_;
};

}  // namespace quaver
