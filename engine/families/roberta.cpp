#include "engine/families/list.h"
#include "engine/families/shared.h"
#include "engine/io/json.h"

namespace quaver::families {
namespace {

// Positions are counted from the one after the padding token's id.
HubKey offset_key() {
  return {[](const JsonValue& config, ModelSpec& model) {
            const JsonValue pad = config["pad_token_id"];
            model.position_offset = 1 + (pad ? pad.integer(0, model.vocab - 1) : 1);
            model.max_positions -= model.position_offset;
            if (model.max_positions < 1)
              config["max_position_embeddings"].fail("expected more than pad_token_id + 1");
          },
          [](const ModelSpec& model, Json& config) {
            config["pad_token_id"] = model.position_offset - 1;
            config["max_position_embeddings"] = model.max_positions + model.position_offset;
          }};
}

// The head has this GELU whatever the layers have, and ours has the layers'.
HubKey head_activation_key() {
  return {.read = [](const JsonValue& config, const ModelSpec& model) {
    if (model.layer.activation != Activation::gelu_erf) refuse(config["hidden_act"]);
  }};
}

HubModules roberta_modules(const ModelSpec& model) {
  const HubModules head = {
      {"head.transform.dense", {"lm_head.dense"}},
      {"head.transform.norm", {"lm_head.layer_norm"}},
      {"head", {"lm_head.decoder"}},
      {"head.pooler", {"classifier.dense"}},
      {"head.classifier", {model.tuning == Tuning::tag ? "classifier" : "classifier.out_proj"}},
      twin_head_bias(model, "lm_head"),
  };
  return joined(post_norm_encoder_modules("roberta."), head);
}

}  // namespace

Family roberta_family() {
  ModelSpec model = post_norm_encoder();
  model.layer.norm_eps = 1e-5F;
  model.position_offset = 2;
  model.token_types = 1;
  model.pooler = Pooler::tanh;
  const HubKey class_epsilon{.read = [](const JsonValue&, ModelSpec& read) { read.layer.norm_eps = 1e-12F; }};
  return {.name = "roberta",
          .defaults = model,
          .hub_type = "roberta",
          .architecture = "RobertaForMaskedLM",
          .hub_keys = joined(joined({class_epsilon}, post_norm_encoder_keys(50265)),
                             {offset_key(), head_activation_key()}),
          .hub_modules = roberta_modules,
          .prefixes = {"roberta."},
          .carried = {"roberta.pooler.dense"},
          .unused = {"embeddings.position_ids", "embeddings.token_type_ids", "pooler.dense.*"}};
}

Family xlm_roberta_family() {
  Family family = roberta_family();
  family.name = "xlm_roberta";
  family.hub_type = "xlm-roberta";
  family.architecture = "XLMRobertaForMaskedLM";
  family.hub_keys.push_back(size_key("vocab_size", &ModelSpec::vocab, 30522));
  return family;
}

}  // namespace quaver::families
