#include <fmt/format.h>

#include <algorithm>

#include "kernels/choice/choice.h"

namespace quaver {
namespace {

// Below this a tile of queries is nearly empty, as it is while generating.
constexpr int64_t kFewestBoundedQueries = 16;

bool cudnn_takes(const AttentionInputs& in) {
  const bool masked = in.segments || in.hidden_keys || in.window > 0;
  const int64_t width = in.head_dim();
  return is_16_bit(in.q.dtype) && width % 8 == 0 && (width <= 128 || width == 256) && in.keys() > 1 &&
         is_packed(in.q) && is_packed(in.k) && is_packed(in.v) && !in.packing && !(in.bias && masked) &&
         (!(in.bias || masked) || in.keys() % 8 == 0);
}

std::string head_obstacle(DType dtype, int64_t head_dim, bool biased) {
  if (dtype != DType::bf16) return "precision.dtype is not bf16";
  if (head_dim != 64 && head_dim != 128) return fmt::format("heads are {} wide, and not 64 or 128", head_dim);
  return head_dim == 128 && biased ? "heads of width 128 have a relative bias" : "";
}

std::string portable_head_obstacle(DType dtype, int64_t head_dim, bool biased) {
  if (dtype != DType::bf16) return "precision.dtype is not bf16";
  if (head_dim % 8 != 0) return fmt::format("heads are {} wide, which is no multiple of 8", head_dim);
  return biased ? "attention has a relative bias" : "";
}

std::string portable_obstacle(const AttentionInputs& in) {
  if (in.hidden_keys) return "the attention mask is arbitrary";
  std::string heads = portable_head_obstacle(in.q.dtype, in.head_dim(), bool{in.bias});
  if (!heads.empty()) return heads;
  return is_packed(in.q) && is_packed(in.k) && is_packed(in.v) ? "" : "a tensor is not aligned";
}

constexpr const char* kUnordered = "run.deterministic is set";

// What cuDNN lacks on a card that is no Hopper: the stricter of what its frontend and Transformer Engine
// allow.
std::string cudnn_obstacle(const AttentionInputs& in, const Target& target) {
  const int capability = target.card.capability;
  // Most masks reach it as a bias.
  const bool biased = in.bias || in.segments || in.hidden_keys || in.window > 0;
  const bool drops = in.dropout.active();
  if (in.head_dim() > 128) return fmt::format("heads are {} wide, which is above 128", in.head_dim());
  if (target.deterministic && (capability / 10 != 10 || biased || drops)) return kUnordered;
  if (capability >= 100 && biased && drops) return "attention has dropout, and a bias or a mask";
  if ((capability == 89 || capability >= 120) && in.queries() == 1) return "the keys come from a cache";
  return cudnn_takes(in) ? "" : "cuDNN does not take this type, mask or length";
}

// It reads nothing but what both passes share, so they agree: each kernel draws dropout in its own way.
Choice choose_without_hopper(const AttentionInputs& in, const Target& target) {
  std::string because = in.packing ? "" : cudnn_obstacle(in, target);
  if (!in.packing && because.empty()) return {Kernel::cudnn_attention};
  const std::string obstacle = portable_obstacle(in);
  if (obstacle.empty()) return {Kernel::portable_attention, std::move(because)};
  return {Kernel::plain_attention, because.empty() ? obstacle : fmt::format("{}, and {}", because, obstacle)};
}

// With such masks cuDNN is slow or of no use, and both passes must agree on dropout.
bool is_irregular(const AttentionInputs& in) {
  return in.segments || in.packing || in.window > 0 || in.dropout.active();
}

// `tile` is the length that the kernel for regular samples needs multiples of.
Choice choose_pass(const AttentionInputs& in, const Target& target, int64_t tile,
                   std::initializer_list<Tensor> others, const char* pass_obstacle) {
  if (!target.card.sm90()) return choose_without_hopper(in, target);
  const bool regular = !is_irregular(in) && in.queries() % tile == 0 && in.keys() % tile == 0;
  const auto obstacle = [&]() -> std::string {
    std::string heads = head_obstacle(in.q.dtype, in.head_dim(), bool{in.bias});
    if (!heads.empty()) return heads;
    if (in.hidden_keys) return "the attention mask is arbitrary";
    if (in.scale <= 0 || !is_packed(in.q) || !is_packed(in.k) || !is_packed(in.v) ||
        !std::all_of(others.begin(), others.end(), is_packed))
      return "a tensor is not aligned";
    if (!regular && in.queries() < kFewestBoundedQueries) return "a sample has fewer than 16 queries";
    if (!regular && in.bias && in.queries() != in.keys()) return "a bias joins unequal lengths";
    return pass_obstacle;
  }();
  if (obstacle.empty()) return {regular ? Kernel::sm90_attention : Kernel::sm90_bounded_attention};
  if (in.packing && !has_hopper_heads(in.q.dtype, in.head_dim(), bool{in.bias}))
    return {attention_without_cudnn(in), obstacle};
  return {cudnn_takes(in) ? Kernel::cudnn_attention : Kernel::plain_attention, obstacle};
}

}  // namespace

// Where the backward pass has to be another kernel's, so has a forward pass that drops anything or may leave
// a query with no keys.
Choice choose(const Attention& op, const Target& target) {
  return choose_pass(op.in, target, 64, {op.out.wide},
                     target.deterministic && is_irregular(op.in) ? kUnordered : "");
}

// Our backward pass sums dq in BF16, in no fixed order. Regular samples take cuDNN's FP32 sums unless dq is
// rounded to FP8 next.
Choice choose(const AttentionGrad& op, const Target& target) {
  const char* obstacle = op.coarse_dq || is_irregular(op.in) ? "" : "the QKV gradient is not rounded to FP8";
  return choose_pass(op.in, target, 128, {op.out, op.dout, op.dq, op.dk, op.dv},
                     target.deterministic || op.deterministic ? kUnordered : obstacle);
}

Choice choose(const AttentionGradCast& op, const Target& target) { return choose(op.grad, target); }

bool has_hopper_heads(DType dtype, int64_t head_dim, bool biased) {
  return head_obstacle(dtype, head_dim, biased).empty();
}

bool deals_by_query_head(const AttentionInputs& in) {
  constexpr int64_t kKeysOfUnit = 256;  // an early and a late block
  constexpr int64_t kMultiprocessors = 132;
  constexpr int64_t kShortestSample = 1024;
  return in.heads > in.kv_heads() && in.q.rows == in.k.rows && in.longest() >= kShortestSample &&
         in.kv_heads() * ceil_div(in.k.rows, kKeysOfUnit) < kMultiprocessors * 3 / 4;
}

std::string packing_obstacle(DType dtype, int64_t head_dim, bool biased, const Target& target) {
  if (target.card.sm90() && target.deterministic) return kUnordered;
  if (target.card.sm90() && has_hopper_heads(dtype, head_dim, biased)) return "";
  return portable_head_obstacle(dtype, head_dim, biased);
}

Kernel attention_without_cudnn(const AttentionInputs& in) {
  return portable_obstacle(in).empty() ? Kernel::portable_attention : Kernel::plain_attention;
}

}  // namespace quaver
