#include "engine/config/model_keys.h"

#include "engine/config/config_file.h"

namespace quaver::config {
namespace {

constexpr int64_t kMostHidden = 8192;  // the norm kernels hold a row in registers

// clang-format off
void add_block(Schema& s, LayerSpec& layer) {
  add(s, "model.norm", choice(layer.norm, {{"layer", NormKind::layer}, {"rms", NormKind::rms}}),
      "LayerNorm or RMSNorm.").by_family().fixed();
  add(s, "model.norm_eps", real(layer.norm_eps, kPositive), "Added to the variance.").by_family().fixed();
  add(s, "model.activation",
      choice(layer.activation, {{"gelu_tanh", Activation::gelu_tanh}, {"gelu_erf", Activation::gelu_erf},
                                {"relu", Activation::relu}, {"silu", Activation::silu}}),
      "The MLP's activation.").by_family().fixed();
  add(s, "model.gated", flag(layer.gated), "The MLP is down(activation(gate) * up).").by_family().fixed();
  add(s, "model.bias", flag_shorthand([&](bool bias) {
        layer.qkv_bias = layer.out_bias = layer.mlp_bias = bias;
        layer.norm_bias = bias && layer.norm == NormKind::layer;
      }), "Sets the default of the next four keys; an RMSNorm gets no bias from it.").by_family();
  add(s, "model.norm_bias", flag(layer.norm_bias), "A bias in each norm.").by_family().fixed();
  add(s, "model.qkv_bias", flag(layer.qkv_bias), "Biases on queries, keys and values.").by_family().fixed();
  add(s, "model.out_bias", flag(layer.out_bias), "A bias on attention's output.").by_family().fixed();
  add(s, "model.mlp_bias", flag(layer.mlp_bias), "Biases in the MLP.").by_family().fixed();
  add(s, "model.residual_post_norm", flag(layer.residual_post_norm),
      "The residual leaves after each norm instead of before it.")
      .also_named("model.apply_residual_connection_post_layernorm").by_family().fixed();
  add(s, "model.output_norm", flag(layer.output_norm), "A norm ends each layer, and none starts it.")
      .also_named("model.output_layernorm").by_family().fixed();
  add(s, "model.fuse_qkv_params", flag(layer.fuse_qkv_params),
      "One named tensor instead of q, k and v; results are the same.").fixed();
  add(s, "model.scale_attention", flag(layer.scale_attention), "Divides scores by the root of `head_dim`.")
      .by_family().fixed();
}

void add_shape(Schema& s, Config& config) {
  ModelSpec& model = config.model;
  LayerSpec& layer = model.layer;
  add(s, "model.layers", whole(model.layers, 1, kMostLayers), "Layers; for t5, those of the encoder.")
      .fixed();
  add(s, "model.decoder_layers", whole(model.decoder_layers, 1, kMostLayers), "Layers of the decoder.")
      .otherwise("`layers`", [&] { model.decoder_layers = model.layers; })
      .only_with("family t5", [&] { return model.family == Family::t5; }).fixed();
  add(s, "model.hidden", whole(layer.hidden, 1, kMostHidden), "The width of the residual stream.").fixed();
  add(s, "model.heads", whole(layer.heads, 1, kMostHidden), "Query heads.").fixed();
  add(s, "model.kv_heads", whole(layer.kv_heads, 1, kMostHidden), "Key and value heads; they divide `heads`.")
      .otherwise("`heads`", [&] { layer.kv_heads = layer.heads; }).fixed();
  add(s, "model.head_dim", whole(layer.head_dim, 1, kMostHeadDim), "The width of a head.")
      .also_named("model.kv_channels")
      .otherwise("`hidden` / `heads`", [&] { layer.head_dim = layer.hidden / layer.heads; }).fixed();
  add(s, "model.vocab", whole(model.vocab, 2, kMostWidth), "Rows of the token embedding.")
      .otherwise("the tokenizer's", [&] { model.vocab = load_tokenizer(config)->vocab_size(); }).fixed();
  add_block(s, layer);
  add(s, "model.ffn", whole(layer.ffn, 1, kMostWidth), "The MLP's inner width.")
      .otherwise("4 x `hidden`; about 8/3 x `hidden` if the family and the MLP are gated",
                 [&] { layer.ffn = default_ffn(layer.gated ? model.family : Family::gpt, layer.hidden); })
      .fixed();
  add(s, "model.tied", flag(model.tied), "The head reads the token embedding.").by_family().fixed();
  add(s, "model.token_types", whole(model.token_types, 0, 256), "Rows of the token type embedding.")
      .otherwise("`2`").only_with("family bert", [&] { return model.family == Family::bert; }).fixed();
  add(s, "model.mask",
      choice(layer.mask, {{"none", MaskType::none}, {"causal", MaskType::causal},
                          {"padding", MaskType::padding}, {"arbitrary", MaskType::arbitrary}}),
      "Which keys self-attention hides; for t5, in the encoder.").by_family().fixed();
  add(s, "model.mask_file", path(config.mask_file),
      "A text file with a line a query and a digit a key: 1 hides the key, 0 shows it.")
      .only_with("mask arbitrary", [&] { return layer.mask == MaskType::arbitrary; });
}

void add_ends(Schema& s, ModelSpec& model) {
  const auto masks_tokens = [&] { return model.task == Task::masked_tokens; };
  add(s, "model.embedding_norm", flag(model.embedding_norm), "A norm follows the embeddings.")
      .otherwise("`output_norm`", [&] { model.embedding_norm = model.layer.output_norm; })
      .only_with("family bert", masks_tokens).fixed();
  add(s, "model.head_bias", flag(model.head_bias), "A bias on the logits.")
      .otherwise("`mlp_bias`", [&] { model.head_bias = model.layer.mlp_bias; })
      .only_with("family bert", masks_tokens).fixed();
}

void add_positions(Schema& s, ModelSpec& model, const DataConfig& data) {
  using enum RopeScaling;
  RopeSpec& rope = model.rope;
  const auto is_rotary = [&] { return model.positions == Positions::rotary; };
  const auto is_relative = [&] { return model.positions == Positions::relative; };
  const auto is_llama3 = [&] { return rope.scaling == banded; };
  add(s, "model.positions", choice(model.positions, {{"learned", Positions::learned},
                                   {"rotary", Positions::rotary}, {"relative", Positions::relative}}),
      "How the model knows a token's place.").by_family().fixed();
  add(s, "model.max_positions", whole(model.max_positions, 1, kMostWidth),
      "Rows of a learned position embedding, and where dynamic rotary scaling starts.")
      .otherwise("`data.sequence`", [&] { model.max_positions = data.sequence; }).fixed();
  add(s, "model.rope_theta", real(rope.theta, kPositive), "The base of the rotary frequencies.")
      .only_with("positions rotary", is_rotary).fixed();
  add(s, "model.rope_scaling", choice(rope.scaling, {{"none", none}, {"linear", linear}, {"dynamic", dynamic},
                                                     {"llama3", banded}}),
      "How the frequencies stretch for long sequences.").only_with("positions rotary", is_rotary).fixed();
  add(s, "model.rope_factor", real(rope.factor, {.least = 1}), "How far they stretch.")
      .only_with("a rope_scaling", [&] { return rope.scaling != none; }).fixed();
  add(s, "model.rope_low_freq_factor", real(rope.low_freq_factor, kPositive),
      "Frequencies with fewer turns than this in the original length stretch fully.")
      .only_with("rope_scaling llama3", is_llama3).fixed();
  add(s, "model.rope_high_freq_factor", real(rope.high_freq_factor, kPositive),
      "Those with more turns than this do not stretch.").only_with("rope_scaling llama3", is_llama3).fixed();
  add(s, "model.rope_original_positions", whole(rope.original_positions, 1, kMostWidth),
      "The original length.")
      .only_with("rope_scaling llama3", is_llama3).fixed();
  add(s, "model.relative_buckets", whole(model.relative_buckets, 4, 1024), "Rows of the relative bias table.")
      .only_with("positions relative", is_relative).fixed();
  add(s, "model.relative_max_distance", whole(model.relative_max_distance, 2, kMostWidth),
      "Distances from here on share the last bucket.").only_with("positions relative", is_relative).fixed();
}

void add_regularisation(Schema& s, ModelSpec& model) {
  LayerSpec& layer = model.layer;
  add(s, "model.dropout", real(layer.dropout, kBelowOne), "On each branch, and on the embeddings.")
      .also_named("model.hidden_dropout");
  add(s, "model.attention_dropout", real(layer.attention_dropout, kBelowOne),
      "On attention's probabilities.");
  add(s, "model.activation_dropout", real(layer.activation_dropout, kBelowOne), "After the MLP's activation.")
      .otherwise("`dropout` for t5, else `0`",
                 [&] { layer.activation_dropout = model.family == Family::t5 ? layer.dropout : 0; });
  add(s, "model.drop_path", real(layer.drop_path, kZeroToOne),
      "The chance that a sample skips a whole branch.");
  add(s, "model.init_std", real(layer.init_std, kPositive), "The standard deviation of new weights.");
  add(s, "model.scaled_output_init", flag(layer.scaled_output_init),
      "Projections into the residual start at `init_std` / sqrt(2 x `layers`).").by_family();
  add(s, "model.freeze", texts(model.frozen),
      "Shell patterns; a parameter whose name matches is not trained.")
      .fixed();
}

}  // namespace

void add_family(Schema& s, Config& config) {
  using enum Family;
  ModelSpec& model = config.model;
  add(s, "model.family", choice(model.family, {{"gpt", gpt}, {"bert", bert}, {"t5", t5}, {"llama", llama},
                                               {"internlm", internlm}, {"qwen2", qwen2}}),
      "Gives the objective and the defaults marked \"by family\".")
      .then([&] { model = family_defaults(model.family); }).fixed();
  add(s, "model.from", path(config.model_from),
      "A Hugging Face folder or hub name, a checkpoint or a run folder. It gives the family, shape, weights and tokenizer.");
  add(s, "model.version", choice_shorthand({"v1.0", "v1.1"}, [&](const std::string& version) {
        if (version != "v1.0") return;
        model.layer.activation = Activation::relu;
        model.layer.gated = false;
        model.tied = true;
      }), "`v1.0` has an ungated ReLU and a tied head.")
      .otherwise("`v1.1`").only_with("family t5", [&] { return model.family == t5; });
}

// clang-format on

void add_model(Schema& s, Config& config) {
  add_shape(s, config);
  add_ends(s, config.model);
  add_positions(s, config.model, config.data);
  add_regularisation(s, config.model);
}

}  // namespace quaver::config
