#pragma once

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "params/gradient_hooks.h"
#include "params/parameter.h"
#include "params/unit.h"

namespace quaver {

struct Precision {
  DType activations = DType::bf16;
  DType parameters = DType::f32;
  // Lets the replacer scale matrices. They get an FP16 master, and beside BF16 activations a BF16 sum over
  // the micro-batches. All other gradients are FP32.
  bool scaled_matrices = false;
  // A scaled matrix keeps one E4M3 weight for its GEMMs, and not its transpose as well.
  bool one_fp8_form = false;
};

// All parameters of a model. Layers declare theirs, a policy may place them, and then one call allocates
// them.
class ParameterStore {
 public:
  // `frozen` holds shell patterns for the names that are not trained, and `spared` for those that are even
  // so.
  explicit ParameterStore(std::vector<std::string> frozen = {}, std::vector<std::string> spared = {})
      : frozen_(std::move(frozen)), spared_(std::move(spared)) {}

  // The references stay valid.
  Unit& add_unit() { return units_.emplace_back(); }
  // With `peers`, this rank holds only its piece of what the spec lets them split.
  Parameter& declare(ParameterSpec spec, const Peers* peers = nullptr);
  // Call it before `allocate` if any placement shards anything.
  void set_exchange(WeightExchange& exchange) { exchange_ = &exchange; }

  // Throws InputError for a pattern that matches nothing.
  void allocate(Device& device, Precision precision, const ScaleTable& scales, bool with_gradients);
  void initialize(Device& device, uint64_t seed) const;
  // Rewrites what an update writes, from each master. Call it after changing masters by hand.
  void refresh(Device& device, bool measure_scales);

  std::deque<Parameter>& all() { return parameters_; }
  const std::deque<Parameter>& all() const { return parameters_; }
  const Precision& precision() const { return precision_; }
  GradientHooks& hooks() const { return *hooks_; }
  // In the order of their first use in a pass.
  const std::deque<Unit>& units() const { return units_; }

  // The FP32 gradients of the ordinary parameters that are not sharded, in one dense row with zeros between
  // them. It may be absent.
  Tensor unsharded_gradients() const;
  int64_t gradient_bytes() const;
  DType gradient_type(bool scaled) const;
  void clear_gradients(Device& device) const;
  int64_t element_count() const;  // of the whole model

 private:
  bool is_frozen(const std::string& name) const;
  void allocate_weights(Device& device, Parameter& parameter, Forms forms, CastPlan plan) const;
  Tensor allocate_gradients(Device& device, bool scaled);

  std::vector<std::string> frozen_;
  std::vector<std::string> spared_;
  Precision precision_;
  std::deque<Parameter> parameters_;
  std::deque<Unit> units_;
  WeightExchange* exchange_ = nullptr;
  Tensor gradients_;
  Tensor scaled_gradients_;
  std::unique_ptr<GradientHooks> hooks_ = std::make_unique<GradientHooks>();
};

}  // namespace quaver
