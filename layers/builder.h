#pragma once

#include <memory>
#include <string>
#include <vector>

#include "fp8/gemm_plan.h"
#include "layers/lora_spec.h"
#include "params/store.h"

namespace quaver {

class Adapter;
class LinearForm;
class LinearGemms;

// The heads of an attention block that one copy of it computes.
struct OwnHeads {
  int64_t first = 0;  // among all query heads
  int64_t queries = 0;
  int64_t keys = 0;               // and values
  const Peers* others = nullptr;  // the copies that compute the rest, if any
};

// What blocks declare themselves to while a model is built. It alone knows the recipe, the adapters and the
// ranks that share each layer. A builder for one part of the model adds to the same model as its parent.
class Builder {
 public:
  Builder(ParameterStore& parameters, ScaleTable& scales, LoraSpec lora = {}, const Peers* peers = nullptr);

  // Each has a new unit, and the GEMMs that the recipe gives that part.
  Builder for_layer(int64_t index, int64_t layers) const;
  Builder for_head() const;
  Unit* unit() const { return unit_; }  // null outside those

  Parameter& declare(ParameterSpec spec);
  uint32_t new_dropout_site() { return shared_->dropout_sites++; }
  OwnHeads own_heads(int64_t heads, int64_t kv_heads) const;
  const Peers* peers() const { return shared_->peers; }  // null unless the layers are split
  // How a table or a head with a row for each token is split. Each rank needs a row.
  Axis vocab_split(int64_t vocab) const {
    return peers() != nullptr && vocab >= peers()->count() ? Axis::outputs : Axis::none;
  }

  // For the linear layer `name`, whose weight is declared: how it runs, and then its GEMMs.
  std::shared_ptr<const LinearForm> form_for(const std::string& name, Parameter& weight);
  LinearGemms gemms_for(const std::string& name, Parameter& weight, const LinearForm& form);

  // The linear layers that stay wide because a width is no multiple of 16.
  const std::vector<std::string>& unaligned() const { return shared_->unaligned; }
  const std::vector<std::shared_ptr<Adapter>>& adapters() const { return shared_->adapters; }

 private:
  struct Shared {
    ParameterStore& parameters;
    ScaleTable& scales;
    LoraSpec lora;
    const Peers* peers = nullptr;
    uint32_t dropout_sites = 0;
    std::vector<std::string> unaligned;
    std::vector<std::shared_ptr<Adapter>> adapters;
  };

  Builder for_unit(const GemmPlan& gemms) const;
  std::shared_ptr<Adapter> adapter_for(const std::string& name, Parameter& weight);

  std::shared_ptr<Shared> shared_;
  GemmPlan gemms_;
  Unit* unit_ = nullptr;
};

}  // namespace quaver
