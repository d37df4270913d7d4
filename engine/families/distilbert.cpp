#include "engine/families/list.h"
#include "engine/families/shared.h"

namespace quaver::families {
namespace {

HubModules distilbert_modules(const ModelSpec& /*model*/) {
  return {
      {"embedding.tokens", {"distilbert.embeddings.word_embeddings"}},
      {"embedding.positions", {"distilbert.embeddings.position_embeddings"}},
      {"embedding.norm", {"distilbert.embeddings.LayerNorm"}},
      {"layers.#.attention.q", {"distilbert.transformer.layer.#.attention.q_lin"}},
      {"layers.#.attention.k", {"distilbert.transformer.layer.#.attention.k_lin"}},
      {"layers.#.attention.v", {"distilbert.transformer.layer.#.attention.v_lin"}},
      {"layers.#.attention.out", {"distilbert.transformer.layer.#.attention.out_lin"}},
      {"layers.#.mlp.norm", {"distilbert.transformer.layer.#.sa_layer_norm"}},
      {"layers.#.mlp.up", {"distilbert.transformer.layer.#.ffn.lin1"}},
      {"layers.#.mlp.down", {"distilbert.transformer.layer.#.ffn.lin2"}},
      {"layers.#.output_norm", {"distilbert.transformer.layer.#.output_layer_norm"}},
      {"head.transform.dense", {"vocab_transform"}},
      {"head.transform.norm", {"vocab_layer_norm"}},
      {"head", {"vocab_projector"}},
      {"head.pooler", {"pre_classifier"}},
      {"head.classifier", {"classifier"}},
  };
}

}  // namespace

Family distilbert_family() {
  ModelSpec model = post_norm_encoder();
  model.pooler = Pooler::relu;
  return {.name = "distilbert",
          .defaults = model,
          .hub_type = "distilbert",
          .architecture = "DistilBertForMaskedLM",
          .hub_keys = {size_key("vocab_size", &ModelSpec::vocab, 30522), layers_key("n_layers", 6),
                       size_key("max_position_embeddings", &ModelSpec::max_positions, 512),
                       size_key("dim", &LayerSpec::hidden, 768), equal_heads_key("n_heads", 12),
                       size_key("hidden_dim", &LayerSpec::ffn, 3072), activation_key("activation"),
                       dropout_key("dropout", &LayerSpec::dropout),
                       dropout_key("attention_dropout", &LayerSpec::attention_dropout)},
          .hub_modules = distilbert_modules,
          .prefixes = {"distilbert."},
          .unused = {"embeddings.position_ids"}};
}

}  // namespace quaver::families
