#include "distributed/gradient_buckets.h"

#include <algorithm>

#include "params/replacer.h"

namespace quaver {
namespace {

using Kind = Collective::Kind;

// The GPUs of one host, whose links are fast enough for an owner to receive from all at once.
constexpr int kMostRanksOfOneSummer = 8;

bool is_exchanged(const Parameter& parameter) { return parameter.placement.gradient.sharded(); }

}  // namespace

GradientBuckets::GradientBuckets(Device& device, Communicator& communicator, ParameterStore& parameters,
                                 BucketRules rules)
    : device_(device), communicator_(communicator), parameters_(parameters), rules_(rules) {
  allocate_reduced();
  for (const Parameter& parameter : parameters.all()) {
    if (has_hook(parameter))
      parameters.hooks().add(parameter, [this](const Parameter& ready) { join(ready); });
  }
}

bool GradientBuckets::has_hook(const Parameter& parameter) const {
  return parameter.trainable && parameter.gemm_only() && (rules_.overlap || is_exchanged(parameter));
}

void GradientBuckets::allocate_reduced() {
  const int64_t count = std::ranges::count_if(parameters_.all(), &Parameter::scaled);
  if (count == 0) return;
  metas_ = MetaTable(device_, count);
  int64_t index = 0;
  int64_t elements = 0;
  bool owned = true;
  for (Parameter& matrix : parameters_.all()) {
    if (!matrix.scaled) continue;
    matrix.reduced = {matrix.placement.updates_here()
                          ? device_.zeros(DType::e4m3, matrix.own_rows(), matrix.own_cols())
                          : Tensor{},
                      metas_.at(index++, DType::e4m3)};
    elements += matrix.own_rows() * matrix.own_cols();
    owned = owned && matrix.placement.master.sharded();
  }
  using enum ScaledReducer::Summers;
  const bool few = communicator_.world().size() <= kMostRanksOfOneSummer;
  reducer_.emplace(communicator_, owned && few ? reader : all_ranks, std::min(rules_.size, elements), metas_);
}

Tensor GradientBuckets::term_of(const Parameter& matrix) {
  Tensor& term = open_terms_[&matrix];
  // The owner's sum so far must not pass through FP8, but it can take part in an FP32 reduction.
  if (!term) {
    term =
        matrix.placement.updates_here() && !matrix.scaled
            ? matrix.grad
            : device_.zeros(parameters_.gradient_type(matrix.scaled), matrix.own_rows(), matrix.own_cols());
  }
  return term;
}

void GradientBuckets::join(const Parameter& parameter) {
  bucket_.push_back({&parameter, is_exchanged(parameter) ? term_of(parameter) : parameter.grad});
  open_terms_.erase(&parameter);
  bucket_size_ += parameter.own_rows() * parameter.own_cols();
  if (bucket_size_ >= rules_.size) send();
}

void GradientBuckets::send() {
  if (bucket_.empty()) return;
  // Waiting for the bucket before this one frees its terms, so that at most two buckets' exist.
  if (holds_terms_) device_.rejoin();
  holds_terms_ = is_exchanged(*bucket_.front().parameter);
  if (reducer_ && !staging_) staging_ = device_.allocate(DType::u8, 1, reducer_->staging_bytes());
  bucket_size_ = 0;
  const auto work = [this, bucket = std::exchange(bucket_, {})] { reduce(bucket); };
  rules_.overlap ? device_.aside(work) : work();
}

void GradientBuckets::reduce(const Bucket& bucket) const {
  std::vector<ScaledGradient> scaled;
  std::vector<Collective> matrices;
  std::vector<Collective> others;
  for (const auto& [parameter, term] : bucket) {
    const int owner = parameter->placement.master.owner;
    if (parameter->scaled) {
      const ScalingTensor& reduced = parameter->reduced;
      scaled.push_back({term.reshaped(1, term.size()), reduced ? reduced.flatten() : reduced, owner});
    } else {
      (is_scalable(*parameter) ? matrices : others)
          .push_back({owner == kEveryRank ? Kind::all_reduce : Kind::reduce, term, owner});
    }
  }
  communicator_.run(device_, Payload::matrix_gradients, std::move(matrices));
  communicator_.run(device_, Payload::gradients, std::move(others));
  if (!scaled.empty()) reducer_->reduce(device_, scaled, staging_);

  for (const auto& [parameter, term] : bucket) {
    if (is_exchanged(*parameter)) {
      if (parameter->reduced) parameter->reduced.add_to(device_, parameter->grad);
    } else if (parameter->scaled || !parameter->placement.updates_here()) {
      device_.run(Zero{term});  // the optimizer clears only what it reads
    }
  }
}

void GradientBuckets::end_pass() {
  send();
  device_.rejoin();
  holds_terms_ = false;
  staging_ = {};
}

void GradientBuckets::end_step() {
  const std::deque<Parameter>& all = parameters_.all();
  for (const Parameter& parameter : all) {
    if (parameter.trainable && !has_hook(parameter)) join(parameter);
  }
  end_pass();
  for (const Parameter& matrix : all) {
    if (!matrix.reduced || !is_exchanged(matrix)) continue;
    matrix.reduced.assign(device_, matrix.grad);
    device_.run(Zero{matrix.grad});
  }
}

}  // namespace quaver
