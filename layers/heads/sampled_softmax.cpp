// TokenHead's loss among a pass's candidates. Their rows of the weight make a small head of their own.
// Peers split it as they do the whole head, so the rows and their gradients change ranks.
#include <fmt/format.h>

#include <utility>

#include "layers/heads/picked_rows.h"
#include "layers/heads/token_head.h"
#include "layers/split_table.h"

namespace quaver {
namespace {

// This rank's rows of a matrix that has one for each candidate.
Tensor own_candidates(const Tensor& all, const Parameter& picked) {
  const IdRange own = own_ids(picked);
  return all.row_range(own.first, own.count);
}

Tensor candidates_values(const Step& step, const Parameter& whole, const Parameter& picked,
                         const Tensor& ids) {
  const Peers* peers = whole.placement.split.peers();
  if (peers == nullptr) return pick_rows(step, values_of(&whole), ids);
  const Tensor all = look_up_own(step, whole, ids);
  step.device.note_slow_path({fmt::format("sum {}x{}", all.rows, all.cols), "whole_sum",
                              "train.sampled_vocab takes its rows from all ranks"});
  peers->sum(all);
  Tensor own = step.device.zeros(step.dtype, picked.own_rows(), all.cols);
  step.run(Cast{own_candidates(all, picked), {.wide = picked.slice(own, picked.parts.front())}});
  return own;
}

void add_candidates_grad(const Step& step, const Parameter& whole, const Parameter& picked, const Tensor& ids,
                         const Tensor& grad) {
  const Peers* peers = whole.placement.split.peers();
  if (peers == nullptr) return step.run(EmbedGrad{picked.grad, {grad, ids}});
  const Tensor all = step.device.zeros(DType::f32, ids.rows, whole.cols);
  step.run(Cast{picked.slice(picked.grad, picked.parts.front()), {.wide = own_candidates(all, picked)}});
  peers->sum(all);
  add_to_own(step, whole, ids, all, grad);
}

}  // namespace

Tensor TokenHead::sampled_loss(Step step, Tensor hidden, const HeadInputs& inputs) const {
  const Tensor ids = std::exchange(step.candidates, {});
  const Parameter& whole = projection_.weight();
  Parameter picked = whole;
  picked.parts = {{whole.name, ids.rows}};
  picked.grad = step.device.zeros(DType::f32, picked.own_rows(), whole.cols);
  {
    const Tensor values = candidates_values(step, whole, picked, ids);
    CastPlan plan = projection_.measured_weight_plan();
    plan.peers = peers();
    picked.compute = Operand::over(step.device, values, step.dtype, whole.forms, plan);
    picked.compute.fill_from(step.device, values);
  }
  TokenHead head = *this;
  head.vocab_ = ids.rows;
  head.projection_ = projection_.over(picked);
  Tensor dhidden = head.loss(step, std::move(hidden), inputs);
  whole.add_gradient([&](const Tensor& grad) { add_candidates_grad(step, whole, picked, ids, grad); });
  return dhidden;
}

}  // namespace quaver
