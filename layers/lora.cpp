#include "layers/lora.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/error.h"
#include "core/parallel.h"
#include "params/host_master.h"

namespace quaver {
namespace {

GemmInput transposed(const Tensor& matrix) { return {.data = matrix, .transposed = true}; }

}  // namespace

void add_low_rank(std::span<float> weight, std::span<const float> a, std::span<const float> b, int64_t rank,
                  float scale) {
  const int64_t cols = std::ssize(a) / rank;
  parallel_for(std::ssize(b) / rank, 64, [&](int64_t first, int64_t last) {
    for (int64_t row = first; row < last; ++row) {
      std::vector<float> product(cols);
      for (int64_t k = 0; k < rank; ++k) {
        const float factor = b[row * rank + k];
        for (int64_t col = 0; col < cols; ++col) product[col] += factor * a[k * cols + col];
      }
      for (int64_t col = 0; col < cols; ++col) weight[row * cols + col] += scale * product[col];
    }
  });
}

std::vector<Part> Adapter::targets_in(const Parameter& weight, const LoraSpec& spec) {
  std::vector<Part> parts = weight.parts;
  std::erase_if(parts, [&](const Part& part) { return !spec.adapts(part.name); });
  return parts;
}

Adapter::Adapter(Builder& builder, const std::string& name, Parameter& weight, const LoraSpec& spec)
    : weight_(&weight), targets_(targets_in(weight, spec)), rank_(spec.rank), scale_(spec.scale()) {
  // That of PEFT's uniform draw within 1 / sqrt(inputs).
  const float deviation = 1 / std::sqrt(3 * static_cast<float>(weight.cols));
  std::vector<Part> a_parts;
  std::vector<Part> b_parts;
  for (const Part& target : targets_) {
    a_parts.push_back({projection_of(target.name) + kLoraA, rank_, deviation});
    b_parts.push_back({projection_of(target.name) + kLoraB, target.size});
  }
  const auto declare = [&](const char* suffix, const std::vector<Part>& parts, int64_t cols, Axis side) {
    const bool split = weight.splits_by == side;
    return &builder.declare({.name = name + suffix,
                             .parts = parts,
                             .cols = cols,
                             .role = Role::adapter,
                             .splits_by = split ? side : Axis::none,
                             .partial_gradient = !split && weight.splits_by != Axis::none});
  };
  a_ = declare(kLoraA, a_parts, weight.cols, Axis::inputs);
  b_ = declare(kLoraB, b_parts, rank_, Axis::outputs);
}

void Adapter::require_unfused(const Step& step) const {
  if (fused() && step.training()) throw Error("{} cannot train while its adapter is fused", weight_->name);
}

SeparateAdapter::SeparateAdapter(Builder& builder, const std::string& name, Parameter& weight,
                                 const LoraSpec& spec, std::string_view cause)
    : Adapter(builder, name, weight, spec),
      // A site from the builder would shift those of the base model.
      dropout_{.rate = spec.dropout, .site = static_cast<uint32_t>(key_for(0, name))},
      obstacle_(fmt::format("LoRA pairs are not merged, since {}", cause)) {}

Tensor SeparateAdapter::columns_of(const Tensor& outputs, const Part& target) const {
  const Part own = weight_->own_part(target);
  return outputs.col_range(own.first, own.size);
}

// stream + dropout(x), through a norm that does not normalise, in pieces no wider than a norm may be.
// Those are cut from the whole input, and each has a site of its own.
Tensor SeparateAdapter::dropped(const Step& step, const Tensor& x, const Tensor& stream) const {
  Dropout dropout = dropout_.in(step);
  if (!dropout.active()) return x;
  Tensor sum = step.new_tensor(x.rows, x.cols);
  const Tensor stats = step.device.allocate(DType::f32, x.rows, 2);
  for (int64_t first = 0, width = 0; first < x.cols; first += width) {
    const int64_t place = weight_->piece_of(targets_.front()).first_col + first;
    dropout.site = dropout_.site + static_cast<uint32_t>(place / kWidestNorm);
    dropout.first_col = place % kWidestNorm;
    width = std::min(kWidestNorm - dropout.first_col, x.cols - first);
    const auto piece = [&](const Tensor& whole) { return whole.col_range(first, width); };
    step.run(AddNorm{.norm = {.kind = NormKind::none, .branch_dropout = dropout},
                     .stream = piece(stream),
                     .branch = piece(x),
                     .sum = piece(sum),
                     .stats = stats});
  }
  return sum;
}

Tensor SeparateAdapter::scaled(const Step& step, const Tensor& x) const {
  if (scale_ == 1) return x;
  Tensor y = step.new_tensor(x.rows, x.cols);
  step.run(AddNorm{.norm = {.kind = NormKind::none, .output_scale = scale_},
                   .stream = x,
                   .stats = step.device.allocate(DType::f32, x.rows, 2),
                   .y = {.wide = y}});
  return y;
}

Tensor SeparateAdapter::reduced(const Step& step, const Tensor& x) const {
  const Tensor product = step.new_tensor(x.rows, a_->own_rows());
  step.run(Gemm{.a = {x}, .b = {values_of(a_)}, .out = product});
  return scaled(step, product);
}

Tensor SeparateAdapter::forward(const Step& step, const LinearGemms& gemms, Operand& x,
                                const Tensor& bias) const {
  const Tensor wide = x.wide();
  Tensor y = LinearForm::forward(step, gemms, x, bias);
  add_pairs(step, wide, y);
  return y;
}

Tensor SeparateAdapter::backward(const Step& step, const LinearGemms& gemms, Operand dy, Operand x,
                                 const InputGradTarget& dx) const {
  const Tensor wide_dy = dy.wide();
  const Tensor wide_x = x.wide();
  Tensor result = LinearForm::backward(step, gemms, std::move(dy), std::move(x), dx);
  add_pair_grads(step, wide_dy, wide_x, result);
  return result;
}

void SeparateAdapter::add_pairs(const Step& step, const Tensor& x, const Tensor& y) const {
  require_unfused(step);
  if (fused()) return;
  if (weight_->forms.fp8()) step.device.note_slow_path({"lora pairs", "separate_pairs", obstacle_});
  const Tensor low = reduced(step, dropped(step, x));
  for (std::size_t i = 0; i < targets_.size(); ++i) {
    step.run(Gemm{.a = {low.col_range(a_->parts[i].first, rank_)},
                  .b = {b_->slice(values_of(b_), b_->parts[i])},
                  .out = columns_of(y, targets_[i]),
                  .accumulate = true});
  }
}

void SeparateAdapter::add_pair_grads(const Step& step, const Tensor& dy, const Tensor& x,
                                     const Tensor& dx) const {
  const Tensor input = dropped(step, x);
  const Tensor low = reduced(step, input);
  const Tensor dlow = step.new_tensor(low.rows, low.cols);
  for (std::size_t i = 0; i < targets_.size(); ++i) {
    const Tensor dpart = columns_of(dy, targets_[i]);
    const int64_t first = a_->parts[i].first;
    step.run(Gemm{.a = transposed(dpart),
                  .b = transposed(low.col_range(first, rank_)),
                  .out = b_->slice(b_->grad, b_->parts[i]),
                  .accumulate = true});
    step.run(Gemm{.a = {dpart},
                  .b = transposed(b_->slice(values_of(b_), b_->parts[i])),
                  .out = dlow.col_range(first, rank_)});
  }
  const Tensor dproduct = scaled(step, dlow);
  step.run(Gemm{.a = transposed(dproduct), .b = transposed(input), .out = a_->grad, .accumulate = true});
  const bool direct = dropout_.rate == 0;
  const Tensor dinput = direct ? dx : input;  // which is a copy, and not needed again
  step.run(Gemm{.a = {dproduct}, .b = transposed(values_of(a_)), .out = dinput, .accumulate = direct});
  if (!direct) step.run(Cast{dropped(step, dinput, dx), {.wide = dx}});
}

void Adapter::fuse(Device& device) {
  if (fused()) throw Error("the adapter of {} is fused already", weight_->name);
  change_master(device, *weight_, [&](const Tensor& master) {
    base_ = device.fetch<std::byte>(master);
    for (std::size_t i = 0; i < targets_.size(); ++i) {
      const Tensor rows = weight_->slice(master, targets_[i]);
      std::vector<float> values = device.read_floats(rows);
      add_low_rank(values, device.read_floats(a_->slice(a_->master, a_->parts[i])),
                   device.read_floats(b_->slice(b_->master, b_->parts[i])), rank_, scale_);
      device.write_floats(rows, values);
    }
  });
  recast(device);
}

void Adapter::unfuse(Device& device) {
  if (!fused()) throw Error("the adapter of {} is not fused", weight_->name);
  change_master(device, *weight_,
                [&](const Tensor& master) { device.upload(master, std::exchange(base_, {}).data()); });
  recast(device);
}

void Adapter::recast(Device& device) {
  weight_->compute.forget_amax(device);
  read_master(device, *weight_, [&](const Tensor& master) { weight_->compute.fill_from(device, master); });
  refresh(device);
}

}  // namespace quaver
