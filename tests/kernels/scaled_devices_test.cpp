// The ops on scaled tensors and packets: the GPU against the CPU, and both against known values.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include "tests/kernels/metas.h"

namespace quaver::test {
namespace {

using enum DType;

TEST(Devices, Recast) {
  for (const DType from : {f32, bf16, f16, e4m3, e5m2}) {
    compare_devices(std::string(name_of(from)), [&](OpCase& t) {
      constexpr int64_t kRows = 3;
      constexpr int64_t kCols = 1100;
      const Scaled x(t.normal(from, kRows, kCols + 3, 40).col_range(3, kCols), meta_of(t, 8));
      const auto check = [&](Recasting kind, DType to) {
        const Recast op{x, {t.normal(to, kRows, kCols), meta_of(t, 32)}, t.floats(f32, 1, 1, {0}), kind};
        t.run(op);
        t.expect(fmt::format("y in {}", name_of(to)), op.y.payload, kSameBits);
        t.expect("amax", op.amax, kSameBits);
      };
      for (const DType to : {f32, bf16, f16, e4m3, e5m2}) check(Recasting::convert, to);
      check(Recasting::add, bf16);
      check(Recasting::copy, from);
      check(Recasting::abs, from);
    });
  }
}

TEST(Devices, RecastAddsPlainGradients) {
  for (const int64_t cols : {1104, 37}) {
    compare_devices(std::to_string(cols), [&](OpCase& t) {
      const Recast op{.x = t.normal(f32, 3, cols), .y = t.normal(f32, 3, cols), .kind = Recasting::add};
      t.run(op);
      t.expect("y", op.y.payload, kSameBits);
    });
  }
}

TEST(Devices, ChangeMeta) {
  compare_devices("", [](OpCase& t) {
    ChangeMeta op{.meta = meta_of(t, 4, 3), .window = t.floats(f32, 1, 3, {2, 7, 100}), .number = -0.3F};
    for (const MetaChange change : {MetaChange::multiply, MetaChange::positive, MetaChange::divide,
                                    MetaChange::remember, MetaChange::rescale}) {
      op.change = change;
      if (change == MetaChange::rescale) op.device_number = t.floats(f32, 1, 1, {448});
      t.run(op);
      for (const Tensor& field : {op.meta.scale, op.meta.scale_inv, op.meta.amax, op.window})
        t.expect("meta", field, kSameBits);
    }
  });
}

TEST(Devices, TransposeGivesTheColumnsOfACast) {
  for (const auto& shape : {std::pair{384, 256}, {135, 400}, {3, 16}}) {
    on_each_device([&](OpCase& t) {
      const auto [n, d] = shape;
      CastOut forms = t.cast_out(bf16, n, d, {.fp8 = true});
      t.run(Cast{t.normal(bf16, n, d), forms});
      forms.columns = t.output(e4m3, d, round_up(n, kFp8Multiple));
      t.run(Transpose{forms.rows, forms.columns});
      t.expect("y", forms, kSameBits);  // compares the two forms byte by byte
    });
  }
}

// Packs the rows into a part of wider ones, as a bucket does, and adds the packets to `sum`.
void add_by_packets(OpCase& t, const Tensor& rows, const Tensor& sum, bool accumulate) {
  const int64_t bytes = packet_bytes(rows.cols);
  const Tensor packets = t.output(u8, rows.rows, bytes + packet_bytes(1)).col_range(packet_bytes(1), bytes);
  t.run(Pack{rows, packets});
  t.run(AddPackets{packets, sum, accumulate});
}

TEST(Devices, Packets) {
  for (const DType dtype : {bf16, f32}) {
    for (const int64_t size : {16, 1024, 9000, 2051}) {
      compare_devices(fmt::format("{} {}", name_of(dtype), size), [&](OpCase& t) {
        for (const bool accumulate : {false, true}) {
          const Tensor sum = t.normal(dtype, 2, size + 16, 1e-6F);
          add_by_packets(t, t.normal(dtype, 6, size + 48, 1e-6F).col_range(16, size), sum.col_range(0, size),
                         accumulate);
          t.run(AddPackets{t.normal(bf16, 4, size + 16, 1e-6F).col_range(16, size), sum.col_range(0, size),
                           true});
          t.expect("sum", sum, kSameBits);
        }
      });
    }
  }
}

TEST(Devices, EachBlockOfAPacketHasItsOwnScaleAndKeepsAnInfinity) {
  on_each_device([](OpCase& t) {
    std::vector<float> values(3000, 0x1p-40F);
    values[0] = 0x1.2p20F;
    values[2500] = INFINITY;
    const Tensor sum = t.floats(f32, 1, 3000, std::vector<float>(3000));
    add_by_packets(t, t.floats(bf16, 1, 3000, values), sum, true);
    values = t.device().read_floats(sum);
    EXPECT_EQ(values[0], 0x1.2p20F);
    EXPECT_EQ(values[1], 0);
    EXPECT_EQ(values[1024], 0x1p-40F);
    EXPECT_TRUE(std::isnan(values[2500]));
  });
}

}  // namespace
}  // namespace quaver::test
