#include "params/store.h"

#include <fnmatch.h>

#include <algorithm>
#include <cstddef>
#include <utility>

#include "core/error.h"
#include "params/host_master.h"
#include "params/replacer.h"

namespace quaver {
namespace {

bool matches(const std::string& pattern, const std::string& name) {
  return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

int64_t gradient_rows(const Parameter& parameter) {
  return parameter.shard_rows() * (parameter.placement.sharded_gradient ? 1 : parameter.placement.cut.count);
}

int64_t padded_elements(const Parameter& parameter) {
  return round_up(gradient_rows(parameter) * parameter.own_cols(), Arena::kAlignment / size_of(DType::bf16));
}

CastPlan plan_of(const Parameter& parameter, const ScaleTable& scales) {
  CastPlan plan = parameter.scale ? scales.plan(*parameter.scale, Phase::train) : scales.frozen_weight_plan();
  plan.peers = parameter.placement.split.peers();
  return plan;
}

void require_equal_pieces(const std::string& name, int64_t size, int64_t pieces) {
  if (size % pieces != 0) throw Error("{}: {} does not divide among {} ranks", name, size, pieces);
}

}  // namespace

Parameter& ParameterStore::declare(ParameterSpec spec, const Peers* peers) {
  const Split split(spec.splits_by, peers);
  require_equal_pieces(spec.name, spec.cols, split.count(Axis::inputs));
  int64_t size = 0;
  std::size_t frozen_parts = 0;
  for (Part& part : spec.parts) {
    if (spec.parts.size() > 1) require_equal_pieces(part.name, part.size, split.count(Axis::outputs));
    part.first = std::exchange(size, size + part.size);
    frozen_parts += is_frozen(spec.name) || is_frozen(part.name) ? 1 : 0;
  }
  if (frozen_parts != 0 && frozen_parts != spec.parts.size()) {
    throw InputError("model.freeze covers only part of {}, which is one buffer; freeze all of it or none",
                     spec.name);
  }
  // An adapter is what trains beside a frozen model.
  spec.trainable = spec.trainable && (frozen_parts == 0 || spec.role == Role::adapter);
  spec.forms.wide = spec.forms.wide || !spec.gemm_only();
  Parameter& parameter = parameters_.emplace_back(Parameter{std::move(spec), {}, {.split = split}});
  if (parameter.unit != nullptr) parameter.unit->add(parameter);
  return parameter;
}

bool ParameterStore::is_frozen(const std::string& name) const {
  const auto covers = [&](const std::string& pattern) { return matches(pattern, name); };
  return std::ranges::any_of(frozen_, covers) && std::ranges::none_of(spared_, covers);
}

void ParameterStore::allocate(Device& device, Precision precision, const ScaleTable& scales,
                              bool with_gradients) {
  precision_ = precision;
  replace_matrices(parameters_, precision);
  for (Unit& unit : units_) unit.set_exchange(exchange_);
  std::vector<std::string> unused = frozen_;
  for (Parameter& parameter : parameters_) {
    for (const Part& part : parameter.parts) {
      std::erase_if(unused, [&](const std::string& pattern) {
        return matches(pattern, parameter.name) || matches(pattern, part.name);
      });
    }
    parameter.hooks = hooks_.get();
    parameter.exchange = exchange_;
    Forms forms = parameter.forms;
    forms.columns = forms.columns && with_gradients;
    allocate_weights(device, parameter, forms, plan_of(parameter, scales));
    if (parameter.fp8_alone) move_master_to_host(parameter);
  }
  if (!unused.empty()) {
    throw InputError("model.freeze: '{}' matches no parameter; names look like '{}'", unused.front(),
                     parameters_[parameters_.size() / 2].name);
  }
  if (!with_gradients) return;
  gradients_ = allocate_gradients(device, false);
  scaled_gradients_ = allocate_gradients(device, true);
}

void ParameterStore::allocate_weights(Device& device, Parameter& parameter, Forms forms,
                                      CastPlan plan) const {
  const Placement& placement = parameter.placement;
  const bool frugal = parameter.fp8_alone || (precision_.one_fp8_form && parameter.scaled);
  // Gathered forms serve one pass of a layer, and only the backward one needs the transpose.
  const bool one_form = placement.sharded_forms || (frugal && !parameter.stores_transpose);
  // Block scales would have to be transposed too.
  if (one_form && forms.rows && forms.columns && plan.layout == ScaleLayout::tensor) {
    forms.columns = false;
    parameter.transposer = &device;
  }
  parameter.master = device.zeros(parameter.scaled ? DType::f16 : precision_.parameters,
                                  placement.sharded_master ? parameter.shard_rows() : parameter.own_rows(),
                                  parameter.own_cols());
  if (!placement.sharded_master) {
    parameter.compute = Operand::over(device, parameter.master, precision_.activations, forms, plan);
    return;
  }
  plan.share_amax = [exchange = exchange_](const Tensor& slot) {
    exchange->run(Payload::statistics, {{.kind = Collective::Kind::all_reduce,
                                         .tensor = slot.col_range(offsetof(ScaleSlot, amax), sizeof(float)),
                                         .reduction = Reduction::max}});
  };
  parameter.shard = {
      device, parameter.master, placement.cut.count, parameter.own_rows(), precision_.activations, forms,
      plan};
  if (placement.sharded_forms) return;
  const Tensor landing = parameter.shard.new_landing(device);
  parameter.compute = parameter.shard.whole_over(device, landing);
  if (parameter.shard.keeps_landing()) parameter.landing = landing;
}

DType ParameterStore::gradient_type(bool scaled) const {
  return scaled && precision_.activations == DType::bf16 ? DType::bf16 : DType::f32;
}

Tensor ParameterStore::allocate_gradients(Device& device, bool scaled) {
  std::vector<Parameter*> members;
  int64_t total = 0;
  for (Parameter& parameter : parameters_) {
    if (!parameter.trainable || parameter.scaled != scaled) continue;
    members.push_back(&parameter);
    total += padded_elements(parameter);
  }
  if (total == 0) return {};
  std::stable_partition(members.begin(), members.end(),
                        [](const Parameter* member) { return !member->placement.sharded_master; });
  Tensor all = device.zeros(gradient_type(scaled), 1, total);
  int64_t offset = 0;
  for (Parameter* member : members) {
    const int64_t rows = gradient_rows(*member);
    member->grad = all.col_range(offset, rows * member->own_cols()).reshaped(rows, member->own_cols());
    if (!member->placement.sharded_gradient)
      member->padded_grad = std::exchange(member->grad, member->grad.row_range(0, member->own_rows()));
    offset += padded_elements(*member);
  }
  return all;
}

Tensor ParameterStore::unsharded_gradients() const {
  int64_t count = 0;  // they come first
  for (const Parameter& parameter : parameters_) {
    if (parameter.grad && !parameter.scaled && !parameter.placement.sharded_master)
      count += padded_elements(parameter);
  }
  return count > 0 ? gradients_.col_range(0, count) : Tensor{};
}

int64_t ParameterStore::gradient_bytes() const { return gradients_.bytes() + scaled_gradients_.bytes(); }

void ParameterStore::clear_gradients(Device& device) const {
  for (const Tensor& all : {gradients_, scaled_gradients_}) {
    if (all) device.run(Zero{all});
  }
}

void ParameterStore::initialize(Device& device, uint64_t seed) const {
  for (const Parameter& parameter : parameters_) {
    change_master(device, parameter, [&](const Tensor& master) {
      for (const Part& part : parameter.parts) {
        const Piece piece = parameter.kept_piece(part);
        if (piece.rows == 0) continue;
        device.run(Initialize{.out = parameter.kept_slice(master, part),
                              .mean = part.mean,
                              .deviation = part.deviation,
                              .key = key_for(seed, part.name),
                              .first_row = parameter.is_vector() ? 0 : piece.first_row,
                              .first_col = parameter.is_vector() ? piece.first_row : piece.first_col});
      }
    });
  }
}

void ParameterStore::refresh(Device& device, bool measure_scales) {
  for (Parameter& parameter : parameters_) {
    read_master(device, parameter,
                [&](const Tensor& master) { parameter.written().fill_from(device, master, measure_scales); });
  }
}

int64_t ParameterStore::element_count() const {
  int64_t count = 0;
  for (const Parameter& parameter : parameters_) count += parameter.element_count();
  return count;
}

}  // namespace quaver
