#include "engine/families/list.h"
#include "engine/families/shared.h"

namespace quaver::families {
namespace {

HubModules bert_modules(const ModelSpec& model) {
  const HubModules head = {
      {"head.transform.dense", {"cls.predictions.transform.dense"}},
      {"head.transform.norm", {"cls.predictions.transform.LayerNorm"}},
      {"head", {"cls.predictions.decoder"}},
      {"head.pooler", {"bert.pooler.dense"}},
      {"head.classifier", {"classifier"}},
      twin_head_bias(model, "cls.predictions"),
  };
  return joined(post_norm_encoder_modules("bert."), head);
}

}  // namespace

Family bert_family() {
  ModelSpec model = post_norm_encoder();
  model.token_types = 2;
  model.pooler = Pooler::tanh;
  return {.name = "bert",
          .defaults = model,
          .hub_type = "bert",
          .architecture = "BertForMaskedLM",
          .hub_keys = post_norm_encoder_keys(30522),
          .hub_modules = bert_modules,
          .prefixes = {"bert."},
          .carried = {"bert.pooler.dense", "cls.seq_relationship"},
          .unused = {"embeddings.position_ids", "pooler.dense.*", "cls.seq_relationship.*"}};
}

}  // namespace quaver::families
