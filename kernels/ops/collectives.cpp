#include "kernels/ops/collectives.h"

#include <fmt/format.h>

#include <array>

#include "kernels/ops/checker.h"

namespace quaver {
namespace {

// Structs on the device are rows of bytes, which a reduction takes as FP32 or FP64.
bool is_reducible(const Collective& call) {
  const Tensor& tensor = call.tensor;
  if (call.reduction == Reduction::sum) {
    return tensor.dtype == DType::f32 || (call.kind != Collective::Kind::reduce && is_wide(tensor.dtype));
  }
  const int64_t width = call.reduction == Reduction::max ? 4 : 8;
  return (tensor.dtype == DType::u8 || (tensor.dtype == DType::f32 && width == 4)) &&
         tensor.bytes() % width == 0;
}

}  // namespace

double Collectives::sent_bytes() const {
  const double ring = 1 - 1.0 / link->size();
  const std::array<double, 8> times_sent = {2 * ring, ring, ring, 1,
                                            0,        ring, ring, ring};  // by Collective::Kind
  double bytes = 0;
  for (const Collective& call : calls)
    bytes += times_sent[static_cast<std::size_t>(call.kind)] * static_cast<double>(call.tensor.bytes());
  return bytes;
}

std::string_view Collectives::awaited() const {
  constexpr std::array kNames = {"the gradients", "the weights", "the loss and the amaxes", "the activations",
                                 "the gradients"};
  return kNames[static_cast<std::size_t>(payload)];
}

Cost Collectives::check() const {
  using enum Collective::Kind;
  const Checker check("collectives");
  check.require(link != nullptr, "they need a link");
  Cost cost;
  for (const Collective& call : calls) {
    check.require(call.tensor && call.tensor.contiguous(), "each needs a dense tensor");
    check.require(call.kind == all_reduce || (call.rank >= 0 && call.rank < link->size()),
                  "a root or a peer must be a rank of the link");
    check.require((call.kind != send && call.kind != receive) || call.rank != link->rank(),
                  "a rank cannot be its own peer");
    check.require(!call.reduces() || is_reducible(call), "a reduction does not take its tensor's type");
    check.require(!call.has_pieces() || call.tensor.size() % link->size() == 0,
                  "a tensor does not divide into a piece for each rank");
    check.require(call.kind != reduce_scatter || call.reduction == Reduction::sum,
                  "a reduce-scatter only sums");
    check.require(
        call.kind != all_to_all || (call.received.contiguous() && call.received.data != call.tensor.data &&
                                    call.received.bytes() == call.tensor.bytes()),
        "an all-to-all needs other room of its tensor's size");
    check.require(!call.source || (call.kind == all_gather && call.source.contiguous() &&
                                   call.source.bytes() * link->size() == call.tensor.bytes()),
                  "a source must be one dense piece of an all-gather");
    cost.bytes += call.tensor.bytes();
  }
  return cost;
}

std::string Collectives::label() const { return fmt::format("collectives of {}", awaited()); }

}  // namespace quaver
