#include "layers/models/flat_batch.h"

#include <algorithm>
#include <span>

#include "core/error.h"

namespace quaver {
namespace {

using Ids = std::vector<int32_t>;

constexpr int32_t kFiller = -1;

// One sample's part of a field of the batch; empty if the field is.
std::span<const int32_t> of_sample(const Ids& field, const Batch& batch, int64_t index) {
  const std::size_t width = field.size() / batch.samples;
  return std::span(field).subspan(index * width, width);
}

void append(Ids& rows, std::span<const int32_t> sample, int64_t count) {
  if (!sample.empty()) rows.insert(rows.end(), sample.begin(), sample.begin() + count);
}

// Fills `values` up to `rows`, and returns the piece of `field` that then holds them.
Tensor send(Device& device, const Tensor& field, int64_t rows, Ids& values, int32_t filler = 0) {
  if (!field || rows == 0) return {};
  if (std::ssize(values) > rows) throw Error("{} rows do not fit a pass of {}", values.size(), rows);
  values.resize(rows, filler);
  Tensor piece = field.row_range(0, rows);
  device.upload(piece, values.data());
  return piece;
}

// The lists of a flat Sequences, on the host.
class HostSequences {
 public:
  int64_t rows() const { return std::ssize(owners_); }

  // `segments` and `positions` are empty unless documents are isolated.
  void add(int64_t owner, int64_t length, std::span<const int32_t> segments = {},
           std::span<const int32_t> positions = {}) {
    owners_.insert(owners_.end(), length, static_cast<int32_t>(owner));
    append(positions_, positions, length);
    for (int32_t place = 0, start = 0; place < length; ++place) {
      places_.push_back(place);
      if (place > 0 && !segments.empty() && segments[place] != segments[place - 1]) start = place;
      if (place == start) ++documents_;
      if (!segments.empty()) segments_.push_back(documents_ - 1);
      squares_ += 2 * (place - start) + 1;
    }
  }

  Sequences upload(Device& device, const Sequences& fields, int64_t count) {
    if (count == 0) return {};
    Sequences flat{.length = fields.length,
                   .segments = send(device, fields.segments, count, segments_, kFiller),
                   .positions = send(device, fields.positions, count, positions_),
                   .owners = send(device, fields.owners, count, owners_, kFiller),
                   .places = send(device, fields.places, count, places_),
                   .mean_length = static_cast<double>(squares_) / static_cast<double>(count)};
    if (!flat.segments) flat.segments = flat.owners;
    if (!flat.positions) flat.positions = flat.places;
    return flat;
  }

 private:
  Ids owners_, places_, segments_, positions_;
  int32_t documents_ = 0;
  int64_t squares_ = 0;  // of the documents' lengths
};

}  // namespace

PassRows rows_needed(const Batch& batch, int64_t index, const BatchLayout& layout, bool causal) {
  const std::span targets = of_sample(batch.targets, batch, index);
  const std::span predicted = of_sample(batch.predicted, batch, index);
  int64_t count = 0;
  int64_t end = 0;  // of the rows that have a target
  for (int64_t i = 0; i < std::ssize(targets); ++i) {
    if (targets[i] == kNoTarget) continue;
    ++count;
    end = std::max<int64_t>(end, (predicted.empty() ? i : predicted[i]) + 1);
  }
  if (count == 0) return {};
  const int64_t length = layout.padded ? batch.lengths[index] : layout.sequence;
  if (layout.target_sequence > 0) return {.tokens = length, .decoder = end};
  return {.tokens = causal ? end : std::max(length, end), .head = count};
}

FlatBatch::FlatBatch(Device& device, const BatchLayout& layout, bool causal, const PassRows& capacity)
    : layout_(layout), causal_(causal) {
  const auto field = [&](int64_t rows, bool present = true) {
    return present && rows > 0 ? device.allocate(DType::i32, rows, 1) : Tensor{};
  };
  all_.tokens = field(capacity.tokens);
  all_.targets = field(std::max({capacity.tokens, capacity.decoder, capacity.head}));
  all_.notes = TargetNotes(device, layout, all_.targets.rows);
  all_.decoder_tokens = field(capacity.decoder);
  all_.predicted_rows = field(capacity.head);
  all_.token_types = field(capacity.tokens, layout.predictions > 0);
  all_.sequences = {.length = layout.sequence,
                    .segments = field(capacity.tokens, layout.isolated),
                    .positions = field(capacity.tokens, layout.isolated),
                    .owners = field(capacity.tokens),
                    .places = field(capacity.tokens)};
  all_.decoder_sequences = {
      .length = layout.target_sequence, .owners = field(capacity.decoder), .places = field(capacity.decoder)};
}

DeviceBatch FlatBatch::upload(Device& device, const Batch& batch, int64_t first, int64_t count,
                              const PassRows& rows) const {
  Ids tokens, targets, decoder_tokens, predicted_rows, token_types;
  std::vector<int64_t> places;  // of the targets in the batch, if they have notes
  HostSequences sequences, decoder_sequences;
  for (int64_t index = first; index < first + count; ++index) {
    const auto own = [&](const Ids& field) { return of_sample(field, batch, index); };
    const PassRows needed = rows_needed(batch, index, layout_, causal_);
    const std::span own_targets = own(batch.targets);
    const std::span predicted = own(batch.predicted);
    if (rows.head == 0) append(targets, own_targets, rows.decoder > 0 ? needed.decoder : needed.tokens);
    for (int64_t i = 0; all_.notes && i < (rows.head > 0 ? std::ssize(own_targets) : needed.tokens); ++i) {
      if (rows.head == 0 || own_targets[i] != kNoTarget)
        places.push_back(index * std::ssize(own_targets) + i);
    }
    for (int64_t i = 0; rows.head > 0 && i < std::ssize(own_targets); ++i) {
      if (own_targets[i] == kNoTarget) continue;
      targets.push_back(own_targets[i]);
      predicted_rows.push_back(
          static_cast<int32_t>(sequences.rows() + (predicted.empty() ? i : predicted[i])));
    }
    append(tokens, own(batch.tokens), needed.tokens);
    append(token_types, own(batch.token_types), needed.tokens);
    append(decoder_tokens, own(batch.decoder_tokens), needed.decoder);
    sequences.add(index - first, needed.tokens, own(batch.segments), own(batch.positions));
    decoder_sequences.add(index - first, needed.decoder);
  }

  const int64_t last_stack = rows.decoder > 0 ? rows.decoder : rows.tokens;
  DeviceBatch pass;
  pass.tokens = send(device, all_.tokens, rows.tokens, tokens);
  pass.targets = send(device, all_.targets, rows.head > 0 ? rows.head : last_stack, targets, kNoTarget);
  pass.notes = all_.notes.upload(device, batch, places, pass.targets.rows);
  pass.decoder_tokens = send(device, all_.decoder_tokens, rows.decoder, decoder_tokens);
  pass.predicted_rows = send(device, all_.predicted_rows, rows.head, predicted_rows);
  pass.token_types = send(device, all_.token_types, rows.tokens, token_types);
  pass.sequences = sequences.upload(device, all_.sequences, rows.tokens);
  pass.decoder_sequences = decoder_sequences.upload(device, all_.decoder_sequences, rows.decoder);
  return pass;
}

}  // namespace quaver
