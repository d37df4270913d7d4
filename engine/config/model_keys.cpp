#include "engine/config/model_keys.h"

#include <algorithm>

#include "engine/config/config_file.h"
#include "engine/families/family.h"
#include "engine/families/position_keys.h"

namespace quaver::config {
namespace {

constexpr int64_t kMostHidden = 8192;  // the norm kernels hold a row in registers

std::string name_of(RopeScaling scaling) { return families::kRopeScalings[static_cast<int>(scaling)]; }

// One of `names`, for a value that is no enum.
Field named_choice(std::vector<std::string> names, std::function<void(std::size_t)> set,
                   std::function<std::string()> get) {
  return {describe_choice(names),
          [names = std::move(names), set = std::move(set)](const Setting& setting) {
            set(read_choice(setting, names));
          },
          std::move(get)};
}

// A flag for each layer. It is kept in its shortest form, so that two spellings of one model compare equal.
Key& add_cycle(Schema& s, const char* name, std::vector<bool>& cycle, const ModelSpec& model,
               const char* help) {
  const auto shorten = [&] { cycle = shortest_cycle(cycle, model.layers); };
  Field field = flags(cycle);
  field.read = [&, read = field.read](const Setting& setting) {
    read(setting);
    if (cycle.empty()) setting.fail("the list is empty");
  };
  return add(s, name, std::move(field), help).then(shorten).otherwise("by family", shorten).fixed();
}

Field growing_vocab(Config& config) {
  Field field = whole(config.model.vocab, 2, kMostWidth);
  field.read = [&, read = field.read](const Setting& setting) {
    read(setting);
    if (setting.is_inherited && !config.added_tokens.empty())
      config.model.vocab = std::max(config.model.vocab, load_tokenizer(config)->vocab_size());
  };
  return field;
}

// clang-format off
void add_task(Schema& s, Config& config) {
  using enum Tuning;
  ModelSpec& model = config.model;
  add(s, "model.task", choice(model.tuning, {{"auto", none}, {"classify", classify}, {"tag", tag}, {"preference", preference}}),
      "What it learns; `auto` is the family's own objective. Labels turn the default of `fp8.head` off, and `preference` that of `fp8.enabled`.")
      .otherwise("`auto`, or that of a classifier in `from`")
      .then([&] {
        if (model.has_labels()) config.fp8.head = false;
        // FP8's error in an answer's summed log-probability is as large as the margins that are learned.
        if (model.tuning == preference) config.fp8.enabled = false;
      }).fixed();
  add(s, "model.labels", texts(model.labels), "The names of the classes or tags, in the order of their ids.")
      .otherwise("those of `from`; else the data's class names, or its sorted labels")
      .only_with("task classify or tag", [&] { return model.has_labels(); }).fixed();
  add(s, "model.mean_pooling", flag(model.mean_pooling), "A text's label comes from the mean of its tokens, not the first.")
      .only_with("family modernbert", [&] { return model.pooler == Pooler::transform; }).fixed();
  add(s, "model.preference_beta", real(model.preference_beta, kPositive), "DPO's beta: the higher, the closer it stays to the starting model.")
      .only_with("task preference", [&] { return model.tuning == preference; }).fixed();
}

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
  add(s, "model.layers", whole(model.layers, 1, kMostLayers), "Layers; with two stacks, those of the encoder.")
      .fixed();
  add(s, "model.decoder_layers", whole(model.decoder_layers, 1, kMostLayers), "Layers of the decoder.")
      .otherwise("`layers`", [&] { model.decoder_layers = model.layers; })
      .only_with(describe_families({Task::hidden_spans}).c_str(), [&] { return model.task == Task::hidden_spans; })
      .fixed();
  add(s, "model.hidden", whole(layer.hidden, 1, kMostHidden), "The width of the residual stream.").fixed();
  add(s, "model.heads", whole(layer.heads, 1, kMostHidden), "Query heads.").fixed();
  add(s, "model.kv_heads", whole(layer.kv_heads, 1, kMostHidden), "Key and value heads; they divide `heads`.")
      .otherwise("`heads`", [&] { layer.kv_heads = layer.heads; }).fixed();
  add(s, "model.head_dim", whole(layer.head_dim, 1, kMostHeadDim), "The width of a head.")
      .also_named("model.kv_channels")
      .otherwise("`hidden` / `heads`", [&] { layer.head_dim = layer.hidden / layer.heads; }).fixed();
  add(s, "model.add_tokens", texts(config.added_tokens),
      "Tokens to add to the tokenizer; the embedding of `from` grows if it has no rows to spare.").fixed();
  add(s, "model.vocab", growing_vocab(config), "Rows of the token embedding.")
      .otherwise("the tokenizer's", [&] { model.vocab = load_tokenizer(config)->vocab_size(); }).fixed();
  add_block(s, layer);
  add(s, "model.ffn", whole(layer.ffn, 1, kMostWidth), "The MLP's inner width.")
      .otherwise("4 x `hidden`; about 8/3 x `hidden` if the family and the MLP are gated",
                 [&] { layer.ffn = default_ffn(model); })
      .fixed();
  add(s, "model.tied", flag(model.tied), "The head reads the token embedding.").by_family().fixed();
  add(s, "model.mask",
      choice(layer.mask, {{"none", MaskType::none}, {"causal", MaskType::causal},
                          {"padding", MaskType::padding}, {"arbitrary", MaskType::arbitrary}}),
      "Which keys self-attention hides; with two stacks, in the encoder.").by_family().fixed();
  add(s, "model.mask_file", path(config.mask_file),
      "A text file with a line a query and a digit a key: 1 hides the key, 0 shows it.")
      .only_with("mask arbitrary", [&] { return layer.mask == MaskType::arbitrary; });
}

void add_branches(Schema& s, ModelSpec& model) {
  LayerSpec& layer = model.layer;
  const auto has_one_stack = [&] { return model.decoder_layers == 0; };
  add(s, "model.qk_norm", flag(layer.qk_norm), "An RMSNorm on each head of the queries and keys, before they rotate.")
      .by_family().only_with("one stack", has_one_stack).fixed();
  add(s, "model.qk_norm_whole", flag(layer.qk_norm_whole), "It spans all heads, with a weight for each element.")
      .by_family().only_with("qk_norm", [&] { return layer.qk_norm; }).fixed();
  add(s, "model.norm_offset", flag(layer.norm_offset), "Each norm multiplies by 1 + its weight, which starts at 0.")
      .by_family().only_with("one stack", has_one_stack).fixed();
  add(s, "model.scale_embeddings", flag(model.scale_embeddings), "Multiplies the embeddings by the root of `hidden`.")
      .by_family().only_with("one stack", has_one_stack).fixed();
  add(s, "model.input_norm", flag(layer.attention_input_norm), "A norm starts attention, and one the MLP.")
      .then([&] { layer.mlp_input_norm = layer.attention_input_norm; })
      .by_family().only_with("one stack", has_one_stack).fixed();
  add(s, "model.branch_norm", flag(layer.branch_norm), "A norm on each branch's output, before it is added.")
      .by_family().only_with("one stack", has_one_stack).fixed();
  add(s, "model.parallel_branches", flag(layer.parallel_branches), "The MLP reads the layer's input.")
      .by_family().only_with("one stack", has_one_stack).fixed();
  add(s, "model.score_width", whole(layer.score_width, 1, kMostWidth),
      "Scores are divided by the root of this.")
      .otherwise("`head_dim`", [&] { layer.score_width = layer.head_dim; })
      .only_with("scale_attention", [&] { return layer.scale_attention; }).fixed();
  add(s, "model.window", whole(model.window, 0, kMostWidth),
      "A query sees only keys that are fewer than this many places away; 0 is no limit.")
      .by_family().only_with("one stack", has_one_stack).fixed();
  add_cycle(s, "model.window_layers", model.window_layers, model, "Which layers have the window; the list repeats.")
      .only_with("a window", [&] { return model.window > 0; });
}

void add_ends(Schema& s, ModelSpec& model) {
  const auto masks_tokens = [&] { return model.task == Task::masked_tokens; };
  const std::string encoders = describe_families({Task::masked_tokens});
  add(s, "model.token_types", whole(model.token_types, 0, 256), "Rows of the token type embedding.")
      .by_family().only_with(encoders.c_str(), masks_tokens).fixed();
  add(s, "model.embedding_norm", flag(model.embedding_norm),
      "A norm follows the embeddings, in place of the one that would start the first layer.")
      .otherwise("`true`; `output_norm` in a post-norm family", [&] {
        if (family_of(model).defaults.layer.output_norm) model.embedding_norm = model.layer.output_norm;
      }).only_with(encoders.c_str(), masks_tokens).fixed();
  add(s, "model.head_bias", flag(model.head_bias), "A bias on the logits.")
      .otherwise("`true`; `mlp_bias` in a family with those", [&] {
        if (family_of(model).defaults.layer.mlp_bias) model.head_bias = model.layer.mlp_bias;
      }).only_with(encoders.c_str(), masks_tokens).fixed();
}

void add_rope_scaling(Schema& s, ModelSpec& model) {
  using enum RopeScaling;
  RopeSpec& rope = model.rope;
  const auto is_banded = [&] { return rope.scaling == banded; };
  const auto is_yarn = [&] { return rope.scaling == yarn; };
  const auto is_longrope = [&] { return rope.scaling == longrope; };
  const auto scaling_is = [](RopeScaling scaling) { return "rope_scaling " + name_of(scaling); };
  add(s, "model.rope_scaling",
      named_choice({families::kRopeScalings.begin(), families::kRopeScalings.end()},
                   [&](std::size_t index) { rope.scaling = static_cast<RopeScaling>(index); },
                   [&] { return name_of(rope.scaling); }),
      "How the frequencies stretch for long sequences.")
      .only_with("positions rotary", [&] { return model.positions == Positions::rotary; }).fixed();
  add(s, "model.rope_factor", real(rope.factor, {.least = 1}), "How far they stretch.")
      .only_with("a rope_scaling", [&] { return rope.scaling != none; }).fixed();
  add(s, "model.rope_low_freq_factor", real(rope.low_freq_factor, kPositive),
      "Frequencies with fewer turns than this in the original length stretch fully.")
      .only_with(scaling_is(banded).c_str(), is_banded).fixed();
  add(s, "model.rope_high_freq_factor", real(rope.high_freq_factor, kPositive),
      "Those with more turns than this do not stretch.").only_with(scaling_is(banded).c_str(), is_banded).fixed();
  add(s, "model.rope_original_positions", whole(rope.original_positions, 1, kMostWidth),
      "The original length.")
      .otherwise("`8192`; `max_positions` for yarn and longrope", [&] {
        if (rope.scaling != banded) rope.original_positions = model.max_positions;
      }).only_with((scaling_is(banded) + ", yarn or longrope").c_str(),
                   [=] { return is_banded() || is_yarn() || is_longrope(); }).fixed();
  add(s, "model.rope_beta_slow", real(rope.beta_slow, kPositive), "As `rope_low_freq_factor`.")
      .only_with("rope_scaling yarn", is_yarn).fixed();
  add(s, "model.rope_beta_fast", real(rope.beta_fast, kPositive), "As `rope_high_freq_factor`.")
      .only_with("rope_scaling yarn", is_yarn).fixed();
  add(s, "model.rope_attention_factor", real(rope.attention_factor, kNotNegative),
      "Multiplies the rotated queries and keys; 0 derives it from `rope_factor`.")
      .only_with("rope_scaling yarn or longrope", [=] { return is_yarn() || is_longrope(); }).fixed();
  add(s, "model.rope_short_factors", reals(rope.short_factors, kPositive),
      "Each frequency's divisor, in a text within the original length.")
      .only_with("rope_scaling longrope", is_longrope).fixed();
  add(s, "model.rope_long_factors", reals(rope.long_factors, kPositive), "The same in a longer text.")
      .only_with("rope_scaling longrope", is_longrope).fixed();
}

void add_positions(Schema& s, Config& config) {
  ModelSpec& model = config.model;
  RopeSpec& rope = model.rope;
  const auto is_rotary = [&] { return model.positions == Positions::rotary; };
  const auto is_relative = [&] { return model.positions == Positions::relative; };
  add(s, "model.positions", choice(model.positions, {{"learned", Positions::learned},
                                   {"rotary", Positions::rotary}, {"relative", Positions::relative}}),
      "How the model knows a token's place.").by_family().fixed();
  add(s, "model.max_positions", whole(model.max_positions, 1, kMostWidth),
      "Rows of a learned position embedding, and where dynamic rotary scaling starts.")
      .otherwise("`data.sequence`", [&] { model.max_positions = config.data.sequence; }).fixed();
  add(s, "model.position_offset", whole(model.position_offset, 0, kMostWidth),
      "Unused rows at the start of that embedding.")
      .otherwise("`0`; the padding token's id + 1 in a family that counts from there", [&] {
        if (model.position_offset > 0) model.position_offset = load_tokenizer(config)->special().pad.value_or(1) + 1;
      }).only_with("positions learned", [&] { return model.positions == Positions::learned; }).fixed();
  add(s, "model.rope_theta", real(rope.theta, kPositive), "The base of the rotary frequencies.")
      .by_family().only_with("positions rotary", is_rotary).fixed();
  add(s, "model.window_rope_theta", real(model.window_rope_theta, kNotNegative),
      "Gives the layers with the window this base, and no scaling; 0 treats them as the others.")
      .by_family().only_with("positions rotary and a window", [=, &model] { return is_rotary() && model.window > 0; })
      .fixed();
  add(s, "model.rotary_share", real(model.rotary_share, {.least = 0, .most = 1, .excludes_least = true}),
      "The share of each head that rotates.").by_family().only_with("positions rotary", is_rotary).fixed();
  add_cycle(s, "model.rotary_layers", model.rotary_layers, model, "Which layers rotate; the list repeats.")
      .only_with("positions rotary", is_rotary);
  add_rope_scaling(s, model);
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
      .otherwise("`dropout` with two stacks, else `0`",
                 [&] { layer.activation_dropout = model.decoder_layers > 0 ? layer.dropout : 0; });
  add(s, "model.drop_path", real(layer.drop_path, kZeroToOne),
      "The chance that a sample skips a whole branch.");
  add(s, "model.init", choice(layer.init, {{"normal", Init::normal}, {"fan_in", Init::fan_in}}),
      "A new matrix has the deviation `init_std`, or with `fan_in` 1 / sqrt(its inputs).");
  add(s, "model.init_std", real(layer.init_std, kPositive), "The standard deviation of new weights.");
  add(s, "model.embedding_std", real(model.embedding_std, kPositive), "That of the token embedding.")
      .otherwise("`init_std`; `1` where a tied head's input is scaled down", [&] { model.embedding_std = model.token_std(); });
  add(s, "model.scaled_output_init", flag(layer.scaled_output_init),
      "Projections into the residual start sqrt(2 x `layers`) times smaller.")
      .otherwise("by family; `false` with `fan_in`", [&] {
        if (layer.init == Init::fan_in) layer.scaled_output_init = false;
      });
  add(s, "model.zero_outputs", flag(layer.zero_outputs), "They start at zero.");
  add(s, "model.zero_head", flag(model.zero_head), "The head, which must be untied, starts at zero.");
  add(s, "model.freeze", texts(model.frozen),
      "Shell patterns; a parameter whose name matches is not trained.")
      .fixed();
}

}  // namespace

void add_family(Schema& s, Config& config) {
  ModelSpec& model = config.model;
  std::vector<std::string> names;
  for (const Family& family : all_families()) names.push_back(family.name);
  add(s, "model.family",
      named_choice(names, [&model, names](std::size_t index) { model = family_defaults(names[index]); },
                   [&] { return family_of(model).name; }),
      "Gives the objective and the defaults marked \"by family\".").fixed();
  add(s, "model.from", path(config.model_from),
      "A Hugging Face folder or hub name, a checkpoint or a run folder. It gives the family, shape, weights and tokenizer.");
  const Family& versioned =
      *std::ranges::find_if(all_families(), [](const Family& family) { return !family.versions.empty(); });
  std::vector<std::string> versions;
  for (const Family::Version& version : versioned.versions) versions.push_back(version.name);
  add(s, "model.version", choice_shorthand(versions, [&](const std::string& name) {
        std::ranges::find(versioned.versions, name, &Family::Version::name)->change(model);
      }), "`v1.0` has an ungated ReLU and a tied head.")
      .otherwise(('`' + versions.back() + '`').c_str())
      .only_with(("family " + versioned.name).c_str(), [&] { return model.family == versioned.name; });
  add_task(s, config);
}
// clang-format on

void add_model(Schema& s, Config& config) {
  add_shape(s, config);
  add_branches(s, config.model);
  add_ends(s, config.model);
  add_positions(s, config);
  add_regularisation(s, config.model);
}

}  // namespace quaver::config
