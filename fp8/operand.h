#pragma once

#include "fp8/peers.h"
#include "kernels/device.h"

namespace quaver {

// The forms of a matrix that its readers need.
struct Forms {
  bool wide = false;     // in the activations' type
  bool rows = false;     // FP8
  bool columns = false;  // FP8, transposed

  bool fp8() const { return rows || columns; }
  Forms operator|(Forms other) const {
    return {wide || other.wide, rows || other.rows, columns || other.columns};
  }
};

// How one matrix becomes FP8.
struct CastPlan {
  DType dtype = DType::e4m3;
  ScaleLayout layout = ScaleLayout::tensor;
  bool measured = false;  // the scale comes from the values, which takes passes after the producer's
  Tensor slot;            // the scale's home; if absent, a measured tensor gets one of its own
  Tensor watcher;         // a slot that hears of the amax when the scale lives elsewhere
  bool record_amax = true;
  ScaleRule rule = ScaleRule::exact;
  int margin = 0;
  const Peers* peers = nullptr;  // if they hold the rest of the matrix, a measured scale covers all of it
  // The same for ranks that hold other rows of a weight: it leaves their largest amax in a ScaleSlot.
  std::function<void(const Tensor& slot)> share_amax;
};

// A matrix [N, D] on its way into GEMMs. Its consumer creates it, its producer writes `target()`, and
// it travels with the scales that it was written with.
class Operand {
 public:
  Operand() = default;

  // For a producer to write.
  static Operand empty(Device& device, DType dtype, int64_t rows, int64_t cols, Forms forms,
                       const CastPlan& plan);
  // Of values that exist. They serve as the wide form if their type is `dtype`. Call `fill_from`.
  static Operand over(Device& device, const Tensor& values, DType dtype, Forms forms, const CastPlan& plan);
  // Of FP8 rows under one scale, which need no producer. With `columns` it has room for their transpose.
  static Operand over_codes(Device& device, const GemmInput& rows, bool columns);
  // Fills that room, if there is any, from the rows as they are now.
  void transpose_codes(Device& device) const;

  // The producer adds each column's sum to `sums`, if present.
  void sum_columns_into(Tensor sums) { column_sums_ = std::move(sums); }
  // Gives the producer `wide` to write instead of the operand's own wide form.
  void share_wide(Tensor wide) { wide_ = std::move(wide); }
  // And likewise for the FP8 rows.
  void share_rows(Tensor codes) { fp8_rows_.data = std::move(codes); }

  CastOut target() const;
  // For a producer with a `then`: the cast by blocks that `finish` would run, if nobody else reads its input.
  BlockCast hand_over_block_cast();
  // Does what is left once the producer has written `target()`. Later calls do nothing.
  void finish(Device& device);

  // Writes every form from `values`. `measure` forces a measured scale, as calibration needs.
  void fill_from(Device& device, const Tensor& values, bool measure = false);
  // For a producer that writes `target()` and `values` too, like the optimizer.
  void finish_from(Device& device, const Tensor& values);

  // Lets the next measured scale of its own grow again, for values that have changed.
  void forget_amax(Device& device) const {
    if (plan_.slot) device.run(Zero{plan_.slot});
  }

  // Releases the other forms.
  void keep(Forms forms);

  // Something that its consumer has made of it in the forward pass, and reads in the backward one.
  void carry(GemmInput derived) { carried_ = std::move(derived); }
  const GemmInput& carried() const { return carried_; }

  int64_t rows() const { return rows_; }
  const Tensor& wide() const { return wide_; }
  // As the input of a GEMM that reduces over D, or over N.
  GemmInput by_rows(bool fp8) const { return fp8 ? fp8_rows_ : GemmInput{.data = wide_}; }
  GemmInput by_columns(bool fp8) const {
    return fp8 ? fp8_columns_ : GemmInput{.data = wide_, .transposed = true};
  }

 private:
  Operand(Device& device, Tensor wide, int64_t rows, int64_t cols, Forms forms, CastPlan plan);
  CastOut fp8_target() const;
  BlockCast block_cast(const Tensor& values) const;
  void measure_and_cast(Device& device, const Tensor& values, bool has_amax) const;

  int64_t rows_ = 0;
  Forms forms_;
  CastPlan plan_;
  Tensor wide_;
  GemmInput fp8_rows_;
  GemmInput fp8_columns_;
  GemmInput carried_;
  Tensor column_sums_;
  bool cast_handed_over_ = false;
  bool finished_ = false;
};

}  // namespace quaver
