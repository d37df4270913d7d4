#include "layers/heads/token_head.h"

#include <algorithm>
#include <utility>

#include "layers/heads/picked_rows.h"
#include "layers/split_table.h"

namespace quaver {
namespace {

// Each chunk reads and writes the weight's whole gradient, which takes thousands of tokens to pay for.
int64_t default_chunk(int64_t vocab) {
  constexpr int64_t kMostLogits = int64_t{1} << 30;
  return std::clamp<int64_t>(kMostLogits / vocab / 1024 * 1024, 1024, 8192);
}

LinearSpec padded(LinearSpec spec) {
  spec.output_multiple = kVocabMultiple;
  spec.role = Role::head;
  return spec;
}

}  // namespace

TokenHead::TokenHead(Builder& builder, LinearSpec spec, int64_t chunk)
    : vocab_(spec.outputs.front().size),
      projection_(builder, padded(std::move(spec))),
      chunk_(chunk > 0 ? round_up(chunk, kFp8Multiple) : default_chunk(projection_.outputs())) {}

Tensor TokenHead::loss(const Step& step, Tensor hidden, const HeadInputs& inputs) const {
  if (step.candidates) return sampled_loss(step, std::move(hidden), inputs);
  if (const Tensor& rows = inputs.predicted_rows) {
    const int64_t tokens = hidden.rows;
    hidden = pick_rows(step, hidden, rows);
    const Tensor dpicked = loss(step, std::exchange(hidden, {}), {inputs.targets});
    return step.training() ? pick_rows_grad(step, dpicked, rows, tokens) : Tensor{};
  }
  // Block scales make a GEMM write whole groups of 16 rows.
  const Tensor dhidden =
      step.training() ? step.new_tensor(round_up(hidden.rows, kFp8Multiple), hidden.cols) : Tensor{};
  for (int64_t first = 0; first < hidden.rows; first += chunk_) {
    const int64_t count = std::min(chunk_, hidden.rows - first);
    chunk_loss(step, hidden.row_range(first, count),
               {.targets = inputs.targets.row_range(first, count),
                .weights = inputs.weights ? inputs.weights.row_range(first, count) : Tensor{}},
               dhidden.row_range(first, round_up(count, kFp8Multiple)), first + count < hidden.rows);
  }
  return dhidden.row_range(0, hidden.rows);
}

// A piece's losses are the log of its softmax's denominator, and that less the target's logit. These two
// numbers are all that travels of a token.
void TokenHead::score(const Step& step, Operand& x, const Then<CrossEntropy>& next) const {
  if (peers() == nullptr) {
    projection_.forward(step, x, next);
    return;
  }
  CrossEntropy loss = next();
  const int64_t rows = x.rows();
  const PlaceIds places = place_among_own(step, projection_.weight(), loss.targets);
  const Tensor pieces = step.device.allocate(DType::f32, peers()->count() * rows, 2);
  loss.logits = projection_.forward(step, x, [&] {
    return CrossEntropy{.vocab = places.piece.count,
                        .targets = places.or_any,
                        .losses = pieces.row_range(peers()->index() * rows, rows),
                        .batch = step.batch,
                        .state = step.state,
                        .adds_loss = false};
  });
  peers()->gather(pieces);
  step.run(MergeLosses{pieces, loss.targets, loss.vocab, loss.losses});
  loss.vocab = places.piece.count;
  loss.targets = places.or_end;
  loss.is_piece = true;
  if (loss.dlogits || loss.adds_loss) step.run(loss);
}

void TokenHead::chunk_loss(const Step& step, const Tensor& hidden, const HeadInputs& inputs,
                           const Tensor& dhidden, bool more) const {
  Operand x = projection_.input_from(step, hidden);
  Operand dlogits;
  if (step.training()) dlogits = projection_.new_output_grad(step, hidden.rows);
  score(step, x, [&] {
    return CrossEntropy{.vocab = vocab_,
                        .targets = inputs.targets,
                        .losses = step.device.allocate(DType::f32, hidden.rows, 2),
                        .dlogits = dlogits.target(),
                        .batch = step.batch,
                        .state = step.state,
                        .weights = inputs.weights,
                        .adds_loss = !inputs.weights,
                        .then = dlogits.hand_over_block_cast()};
  });
  if (step.training()) projection_.backward(step, std::move(dlogits), std::move(x), {.into = dhidden}, more);
}

Tensor TokenHead::losses(const Step& step, const Tensor& hidden, const Tensor& targets) const {
  Tensor all = step.device.allocate(DType::f32, hidden.rows, 2);
  for (int64_t first = 0; first < hidden.rows; first += chunk_) {
    const int64_t count = std::min(chunk_, hidden.rows - first);
    Operand x = projection_.input_from(step, hidden.row_range(first, count));
    score(step, x, [&] {
      return CrossEntropy{.vocab = vocab_,
                          .targets = targets.row_range(first, count),
                          .losses = all.row_range(first, count),
                          .batch = step.batch,
                          .state = step.state,
                          .adds_loss = false};
    });
  }
  return all;
}

Tensor TokenHead::logits(const Step& step, Tensor hidden, const HeadInputs& /*inputs*/, int64_t first,
                         int64_t count) const {
  Operand x = projection_.input_from(step, hidden.row_range(first, count));
  const Tensor own = projection_.forward(step, x);
  if (peers() == nullptr) return own.col_range(0, vocab_);
  const int64_t ranks = peers()->count();
  const Tensor pieces = RowShare(peers(), ranks * count).gather(step.device, own);
  Tensor all = step.new_tensor(count, vocab_);
  for (int64_t rank = 0; rank < ranks; ++rank) {
    const int64_t start = piece_start(vocab_, ranks, rank);
    const int64_t width = piece_start(vocab_, ranks, rank + 1) - start;
    step.run(Cast{pieces.row_range(rank * count, count).col_range(0, width),
                  {.wide = all.col_range(start, width)}});
  }
  return all;
}

}  // namespace quaver
