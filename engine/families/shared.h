#pragma once

#include "engine/families/family.h"

// What several families have in common.
namespace quaver::families {

// A class's default sizes in `transformers`.
struct Sizes {
  int64_t vocab = 0;
  int64_t layers = 32;
  int64_t hidden = 4096;
  int64_t heads = 32;
  int64_t kv_heads = 0;  // 0 is as many as `heads`
  int64_t head_dim = 0;  // 0 is hidden / heads
  int64_t ffn = 0;
  int64_t positions = 2048;
};

// The keys of those sizes, as most classes spell them, where the heads are equal and share the hidden width.
HubKeys usual_size_keys(const Sizes& sizes);

// RMSNorms, a gated MLP and no biases.
void use_gated_rms_blocks(LayerSpec& layer, Activation activation);

// An untied decoder of such blocks, with grouped heads and rotary positions. Its keys leave out those for
// biases, rotation and windows.
Family rotary_decoder(const char* name, const char* architecture, const Sizes& sizes,
                      const char* activation_name = "hidden_act");
// Its modules, after `own`, which so take the place of any with their names.
HubModules rotary_decoder_modules(HubModules own = {});
// attention_bias, for all four projections.
HubKey attention_bias_key();

// A post-norm encoder with learned positions, which learns from masked tokens.
ModelSpec post_norm_encoder();
// Its usual keys, and the usual modules of all but its head.
HubKeys post_norm_encoder_keys(int64_t vocab);
HubModules post_norm_encoder_modules(const std::string& prefix);
// The bias of a head that has it in two modules.
HubModule twin_head_bias(const ModelSpec& model, const std::string& head);

}  // namespace quaver::families
