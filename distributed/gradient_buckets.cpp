#include "distributed/gradient_buckets.h"

#include <algorithm>
#include <utility>

#include "params/replacer.h"

namespace quaver {
namespace {

// A row for each shard.
Tensor by_shard(const Parameter& parameter, const Tensor& padded) {
  const int shards = parameter.placement.cut.count;
  return padded.reshaped(shards, padded.size() / shards);
}

ScaledGradient scaled_gradient(const Parameter& matrix, const Tensor& term) {
  const Tensor shards = by_shard(matrix, term);
  if (!matrix.placement.sharded_master) return {shards, shards};
  return {shards, matrix.final_gradient().reshaped(1, shards.cols), matrix.placement.sharded_gradient};
}

}  // namespace

GradientBuckets::GradientBuckets(Device& device, const DataLinks& links, ParameterStore& parameters,
                                 BucketRules rules)
    : device_(device), links_(links), parameters_(parameters), rules_(rules) {
  int64_t scaled_elements = 0;
  for (const Parameter& parameter : parameters.all()) {
    waits_for_layers_ = waits_for_layers_ || parameter.placement.sharded_forms;
    sends_each_pass_ = sends_each_pass_ || parameter.placement.sharded_gradient;
  }
  for (const Parameter& parameter : parameters.all()) {
    if (parameter.scaled)
      scaled_elements += parameter.placement.cut.count *
                         round_up(parameter.shard_rows() * parameter.own_cols(), kPacketBlock);
    if (!has_hook(parameter)) continue;
    ++hook_count_;
    parameters.hooks().add(parameter, [this](const Parameter& ready) {
      join(ready);
      if (!waits_for_layers_) send_if_full();
    });
  }
  if (scaled_elements > 0) reducer_.emplace(links, std::min(rules.size, scaled_elements));
}

// A gradient that adds up over the passes must not travel with those that each pass sends.
bool GradientBuckets::has_hook(const Parameter& parameter) const {
  if (sends_each_pass_) return parameter.placement.sharded_gradient;
  return parameter.trainable && parameter.gemm_only() && rules_.overlap;
}

GradientTerm GradientBuckets::term_of(const Parameter& matrix, bool may_be_blank) {
  Tensor& term = open_terms_[&matrix];
  const bool blank = !term && may_be_blank;
  if (!term) {
    term = device_.allocate(parameters_.gradient_type(matrix.scaled),
                            matrix.placement.cut.count * matrix.shard_rows(), matrix.own_cols());
    const int64_t first = blank ? matrix.own_rows() : 0;
    if (first < term.rows) device_.run(Zero{term.row_range(first, term.rows - first)});
  }
  return {term.row_range(0, matrix.own_rows()), blank};
}

void GradientBuckets::join(const Parameter& parameter) {
  if (parameter.placement.sharded_gradient) {
    term_of(parameter);  // a pass need not have written one
    bucket_.push_back({&parameter, open_terms_.extract(&parameter).mapped()});
  } else {
    bucket_.push_back({&parameter, parameter.padded_grad});
  }
  bucket_size_ += bucket_.back().term.size();
}

void GradientBuckets::send_if_full() {
  if (bucket_size_ >= rules_.size) send();
}

void GradientBuckets::send() {
  if (bucket_.empty()) return;
  // Waiting for the bucket before this one frees its terms, so that at most two buckets' exist.
  if (holds_terms_) device_.rejoin();
  holds_terms_ = std::ranges::any_of(
      bucket_, [](const Member& member) { return member.parameter->placement.sharded_gradient; });
  if (reducer_ && !staging_) staging_ = device_.allocate(DType::u8, 1, reducer_->staging_bytes());
  bucket_size_ = 0;
  const auto work = [this, bucket = std::exchange(bucket_, {})] { reduce(bucket); };
  rules_.overlap ? device_.aside(work) : work();
}

void GradientBuckets::reduce(const Bucket& bucket) const {
  using enum Collective::Kind;
  std::vector<ScaledGradient> scaled;
  std::vector<Collective> matrices;
  std::vector<Collective> others;
  for (const auto& [parameter, term] : bucket) {
    if (parameter->scaled) {
      scaled.push_back(scaled_gradient(*parameter, term));
    } else {
      (is_scalable(*parameter) ? matrices : others)
          .push_back({parameter->placement.cut ? reduce_scatter : all_reduce, term});
    }
  }
  links_.all().run(device_, Payload::matrix_gradients, std::move(matrices));
  links_.all().run(device_, Payload::gradients, std::move(others));
  if (!scaled.empty()) reducer_->reduce(device_, scaled, staging_);
  for (const Member& member : bucket) settle(member);
}

// The optimizer clears only the rows that it reads.
void GradientBuckets::settle(const Member& member) const {
  const auto& [parameter, term] = member;
  const int64_t first = parameter->kept_rows().first;
  if (parameter->placement.sharded_gradient) {
    if (!parameter->scaled)
      device_.run(Recast{
          .x = term.row_range(first, parameter->shard_rows()), .y = parameter->grad, .kind = Recasting::add});
    return;
  }
  const int64_t end = first + parameter->master.rows;
  if (first > 0) device_.run(Zero{term.row_range(0, first)});
  if (end < term.rows) device_.run(Zero{term.row_range(end, term.rows - end)});
}

void GradientBuckets::end_pass() {
  send();
  device_.rejoin();
  holds_terms_ = false;
  staging_ = {};
}

void GradientBuckets::end_step() {
  for (const Parameter& parameter : parameters_.all()) {
    if (!parameter.trainable || has_hook(parameter)) continue;
    join(parameter);
    send_if_full();
  }
  end_pass();
}

}  // namespace quaver
