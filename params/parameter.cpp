#include "params/parameter.h"

#include <algorithm>
#include <numeric>

#include "core/error.h"
#include "params/gradient_hooks.h"
#include "params/unit.h"

namespace quaver {

int64_t Parameter::own_element_count() const {
  return element_count() / (placement.split ? placement.split.peers()->count() : 1);
}

Piece Parameter::piece_of(const Part& part) const {
  const Split& split = placement.split;
  const auto start = [&](int64_t index) { return piece_start(part.size, split.count(Axis::outputs), index); };
  const int64_t top = start(split.index(Axis::outputs));
  const int64_t width = cols / split.count(Axis::inputs);
  return {top, start(split.index(Axis::outputs) + 1) - top, split.index(Axis::inputs) * width, width};
}

Part Parameter::own_part(Part part) const {
  part.first /= placement.split.count(Axis::outputs);
  part.size = piece_of(part).rows;
  return part;
}

Tensor Parameter::slice(const Tensor& buffer, const Part& part) const {
  const Part own = own_part(part);
  return is_vector() ? buffer.col_range(own.first, own.size) : buffer.row_range(own.first, own.size);
}

int64_t Parameter::shard_rows() const {
  if (!placement.cut) return own_rows();
  // Every shard then starts on a whole run of 16 elements.
  return round_up(ceil_div(own_rows(), placement.cut.count),
                  kFp8Multiple / std::gcd(own_cols(), kFp8Multiple));
}

Rows Parameter::rows_in_shard(const Part& part, int shard_index) const {
  const Part own = own_part(part);
  const auto before = [&](int index) {
    return std::clamp<int64_t>(index * shard_rows() - own.first, 0, own.size);
  };
  return {before(shard_index), before(shard_index + 1) - before(shard_index)};
}

Piece Parameter::kept_piece(const Part& part) const {
  const Piece piece = piece_of(part);
  if (!placement.sharded_master) return piece;
  const Rows rows = rows_in_shard(part, placement.cut.index);
  return {piece.first_row + rows.first, rows.count, piece.first_col, piece.cols};
}

Tensor Parameter::kept_slice(const Tensor& buffer, const Part& part) const {
  if (!placement.sharded_master) return slice(buffer, part);
  const Rows rows = rows_in_shard(part, placement.cut.index);
  if (rows.count == 0) return {};
  return buffer.row_range(own_part(part).first + rows.first - kept_rows().first, rows.count);
}

Rows Parameter::kept_rows() const {
  if (!placement.sharded_master) return {0, own_rows()};
  const int64_t first = placement.cut.index * shard_rows();
  return {first, std::clamp<int64_t>(own_rows() - first, 0, shard_rows())};
}

Tensor Parameter::final_gradient() const {
  if (!placement.sharded_master || placement.sharded_gradient) return grad;
  return padded_grad.row_range(kept_rows().first, shard_rows());
}

void Parameter::require_acquired() const {
  if (unit != nullptr && !unit->acquired()) throw Error("{} is read while its unit is not acquired", name);
}

GemmInput Parameter::by_rows(bool fp8) const {
  require_acquired();
  return compute.by_rows(fp8);
}

GemmInput Parameter::by_columns(bool fp8) const {
  require_acquired();
  if (fp8 && transposer != nullptr) {
    GemmInput input = by_rows(true);
    input.data = ScalingTensor(input.data).transpose(*transposer).payload();
    return input;
  }
  return compute.by_columns(fp8);
}

void Parameter::add_gradient(const std::function<void(const Tensor&)>& add) const {
  write_gradient([&](const GradientTerm& term) { add(term.sum); }, false);
}

void Parameter::write_gradient(const std::function<void(const GradientTerm&)>& write,
                               bool may_be_blank) const {
  if (hooks->has_run(*this)) throw Error("the gradient of {} is written after it was ready", name);
  write(placement.sharded_gradient ? exchange->gradient_term(*this, may_be_blank) : GradientTerm{grad});
}

void Parameter::gradient_ready() const { hooks->ready(*this); }

}  // namespace quaver
