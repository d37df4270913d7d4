#include "kernels/ops/scaled.h"

#include <fmt/format.h>

#include "kernels/ops/checker.h"

namespace quaver {
namespace {

DType floating_type(const Tensor& tensor) {
  return is_wide(tensor.dtype) || is_fp8(tensor.dtype) ? tensor.dtype : DType::f32;
}

void check_summands(Checker& check, const Tensor& values) {
  check.tensor("values", values, values.dtype == DType::bf16 ? DType::bf16 : DType::f32, values.rows,
               values.cols);
}

void check_packets(Checker& check, const Tensor& packets, int64_t rows, int64_t values) {
  check.tensor("packets", packets, DType::u8, rows, packet_bytes(values));
  check.require(packets.stride % alignof(PacketBlock) == 0 &&
                    reinterpret_cast<uintptr_t>(packets.data) % alignof(PacketBlock) == 0,
                "packets must be aligned to 4 bytes");
}

}  // namespace

void MetaFields::check(Checker& check) const {
  check.optional("scale", scale, DType::f32, 1, 1);
  check.optional("scale_inv", scale_inv, DType::f32, 1, 1);
  check.optional("amax", amax, DType::f32, 1, 1);
}

Cost Recast::check() const {
  Checker check("recast");
  const Tensor& source = x.payload;
  check.tensor("x", source, floating_type(source), source.rows, source.cols);
  const bool same_bits = kind == Recasting::copy || kind == Recasting::abs;
  const DType result = same_bits ? source.dtype : floating_type(y.payload);
  check.optional("y", y.payload, kind == Recasting::is_nan ? DType::u8 : result, source.rows, source.cols);
  x.meta.check(check);
  y.meta.check(check);
  check.optional("amax", amax, DType::f32, 1, 1);
  return check.cost();
}
std::string Recast::label() const { return "recast"; }

Cost ChangeMeta::check() const {
  Checker check("change_meta");
  check.require(meta.scale && meta.scale_inv && meta.amax, "the tensor has no scale of its own");
  meta.check(check);
  check.optional("window", window, DType::f32, 1, window.cols);
  check.optional("the scalar", device_number, DType::f32, 1, 1);
  check.optional("found_inf", found_inf, DType::f32, 1, 1);
  return check.cost();
}
std::string ChangeMeta::label() const { return "change_meta"; }

Cost Transpose::check() const {
  Checker check("transpose");
  check.fp8("x", x, x.rows, x.cols);
  check.fp8("y", y, x.cols, round_up(x.rows, kFp8Multiple));
  check.require(x.dtype == y.dtype, "x and y differ in type");
  return check.cost();
}
std::string Transpose::label() const { return fmt::format("transpose {}x{}", x.rows, x.cols); }

Cost Pack::check() const {
  Checker check("pack");
  check_summands(check, values);
  check_packets(check, packets, values.rows, values.cols);
  return check.cost();
}
std::string Pack::label() const { return "pack"; }

Cost AddPackets::check() const {
  Checker check("add_packets");
  check_summands(check, values);
  check.require(terms.rows % values.rows == 0, "the terms must be as many for each row");
  if (terms.dtype == DType::bf16) {
    check.tensor("terms", terms, DType::bf16, terms.rows, values.cols);
  } else {
    check_packets(check, terms, terms.rows, values.cols);
  }
  return check.cost();
}
std::string AddPackets::label() const { return "add_packets"; }

}  // namespace quaver
