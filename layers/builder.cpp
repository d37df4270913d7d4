#include "layers/builder.h"

#include <utility>

#include "layers/lora.h"
#include "layers/merged_adapter.h"
#include "layers/split_form.h"

namespace quaver {
namespace {

bool suits_fp8(const Parameter& weight) {
  return weight.own_rows() % kFp8Multiple == 0 && weight.own_cols() % kFp8Multiple == 0;
}

}  // namespace

Builder::Builder(ParameterStore& parameters, ScaleTable& scales, LoraSpec lora, const Peers* peers)
    : shared_(std::make_shared<Shared>(Shared{parameters, scales, std::move(lora), peers})),
      gemms_(default_gemms(scales.recipe())) {}

Builder Builder::for_unit(const GemmPlan& gemms) const {
  Builder part = *this;
  part.gemms_ = gemms;
  part.unit_ = &shared_->parameters.add_unit();
  return part;
}

Builder Builder::for_layer(int64_t index, int64_t layers) const {
  return for_unit(layer_gemms(shared_->scales.recipe(), index, layers));
}

Builder Builder::for_head() const { return for_unit(head_gemms(shared_->scales.recipe())); }

Parameter& Builder::declare(ParameterSpec spec) {
  spec.unit = unit_;
  spec.stores_transpose = gemms_.stores_transpose;
  return shared_->parameters.declare(std::move(spec), shared_->peers);
}

OwnHeads Builder::own_heads(int64_t heads, int64_t kv_heads) const {
  const Split split(Axis::outputs, shared_->peers);
  const int64_t pieces = split.count(Axis::outputs);
  return {split.index(Axis::outputs) * (heads / pieces), heads / pieces, kv_heads / pieces, shared_->peers};
}

std::shared_ptr<Adapter> Builder::adapter_for(const std::string& name, Parameter& weight) {
  const LoraSpec& lora = shared_->lora;
  const auto separate = [&](std::string_view cause) {
    return std::make_shared<SeparateAdapter>(*this, name, weight, lora, cause);
  };
  if (gemms_.fp8 != PerGemm{true, true, true} || !suits_fp8(weight)) return separate("a GEMM is not in FP8");
  if (shared_->scales.frozen_weight_plan().layout != ScaleLayout::tensor)
    return separate("scales are by block");
  if (lora.dropout > 0) return separate("lora.dropout is on");
  if (lora.fp8_base) return separate("lora.fp8_base is on");
  if (!lora.merge) return separate("lora.merge is false");
  return std::make_shared<MergedAdapter>(*this, name, weight, lora);
}

std::shared_ptr<const LinearForm> Builder::form_for(const std::string& name, Parameter& weight) {
  std::shared_ptr<const LinearForm> form = std::make_shared<LinearForm>();
  if (!Adapter::targets_in(weight, shared_->lora).empty())
    form = shared_->adapters.emplace_back(adapter_for(name, weight));
  if (weight.placement.split) form = std::make_shared<SplitForm>(form, weight.placement.split);
  return form;
}

LinearGemms Builder::gemms_for(const std::string& name, Parameter& weight, const LinearForm& form) {
  const bool aligned = suits_fp8(weight);
  if (gemms_.enabled && !aligned) shared_->unaligned.push_back(name);
  LinearGemms gemms(name, weight, shared_->scales, aligned ? gemms_ : GemmPlan{}, form.extra_forms());
  weight.fp8_alone = shared_->lora.fp8_base && !weight.trainable && !weight.forms.wide;
  return gemms;
}

}  // namespace quaver
