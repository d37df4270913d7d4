#include "fp8/scaling_tensor.h"

#include <gmock/gmock.h>

#include <numeric>

#include "core/error.h"
#include "kernels/devices/devices.h"
#include "tests/support/gpu.h"

namespace quaver::test {
namespace {

using enum DType;
using Floats = std::vector<float>;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

// On the CPU, and on a GPU if there is one.
class ScalingTensors : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    if (GetParam()) {
      QUAVER_NEED_GPU();
    }
    device_ = GetParam() ? make_cuda_device({}) : make_cpu_device();
    device_->reserve(1 << 20);
  }

  Device& device() const { return *device_; }
  Tensor plain(const Floats& values, int64_t rows = 1) const {
    Tensor tensor = device().allocate(f32, rows, std::ssize(values) / rows);
    device().write_floats(tensor, values);
    return tensor;
  }
  ScalingTensor scaled(const Floats& values, DType dtype, int64_t rows = 1) const {
    return ScalingTensor(plain(values, rows)).cast(device(), dtype);
  }
  ScaleSlot meta(const ScalingTensor& tensor) const { return tensor.meta().read(device()); }
  Floats values(const ScalingTensor& tensor) const { return tensor.values(device()); }
  std::vector<uint8_t> bytes(const Tensor& tensor) const { return device().fetch<uint8_t>(tensor); }

 private:
  std::unique_ptr<Device> device_;
};

TEST_P(ScalingTensors, ATenthAsFp16AndThenAsE4m3) {
  const ScalingTensor half = scaled({0.1F}, f16);
  EXPECT_EQ(meta(half).scale, 0x1p19F);
  EXPECT_THAT(device().read_floats(half.payload()), ElementsAre(52416));
  const ScalingTensor byte = half.cast(device(), e4m3);
  EXPECT_EQ(meta(byte).scale, 4096);
  EXPECT_EQ(meta(byte).amax, 0.1F) << "the stored amax, and not that of the rounded value";
  EXPECT_THAT(bytes(byte.payload()), ElementsAre(0x7D));
  EXPECT_THAT(values(byte), ElementsAre(0.1015625F));

  EXPECT_EQ(byte.cast(device(), e4m3).payload().data, byte.payload().data);
  const ScalingTensor other = byte.cast(device(), e5m2);
  EXPECT_EQ(meta(other).amax, 0.1015625F) << "from FP8 it is measured afresh";
  EXPECT_EQ(meta(other).scale, 0x1p19F);
  EXPECT_THAT(values(other), ElementsAre(0.09375F));  // a tie, to even
  for (const DType wide : {bf16, f32}) {
    EXPECT_EQ(meta(byte.cast(device(), wide)).scale, 1);
    EXPECT_THAT(values(byte.cast(device(), wide)), ElementsAre(0.1015625F));
  }
}

TEST_P(ScalingTensors, CastsAreDelayedOnceTheWindowHasFilled) {
  const ScalingTensor tensor = ScalingTensor::zeros(device(), e4m3, 1, 1, 2);
  Floats scales;
  Floats stored;
  for (const float value : {2.0F, 1.0F, 8.0F, 0.5F, 0.5F, 0.5F}) {
    tensor.assign(device(), plain({value}));
    scales.push_back(meta(tensor).scale);
    stored.push_back(values(tensor)[0]);
  }
  EXPECT_THAT(scales, ElementsAre(128, 128, 128, 32, 32, 512));
  EXPECT_THAT(stored, ElementsAre(2, 1, 3.5, 0.5, 0.5, 0.5));
}

TEST_P(ScalingTensors, AnAmaxThatIsZeroOrNotFiniteKeepsTheScale) {
  const ScalingTensor tensor = scaled({2}, e4m3);
  for (const float value : {INFINITY, NAN, 0.0F}) {
    tensor.assign(device(), plain({value}));
    EXPECT_EQ(meta(tensor).scale, 128);
    EXPECT_EQ(tensor.has_inf_or_nan(device()), value != 0);
    EXPECT_EQ(tensor.cast(device(), f16).has_inf_or_nan(device()), value != 0);
  }
  tensor.assign(device(), plain({1e-40F}));
  EXPECT_TRUE(std::isnormal(meta(tensor).scale) && std::isnormal(meta(tensor).scale_inv));
}

TEST_P(ScalingTensors, MultiplyAndDivideLeaveThePayloadAndKeepTheAmaxTrue) {
  const ScalingTensor tensor = scaled({1, -3}, f16);
  const std::vector<uint8_t> payload = bytes(tensor.payload());
  tensor.multiply(device(), -512);
  tensor.divide(device(), plain({0.5F}));
  EXPECT_EQ(bytes(tensor.payload()), payload);
  EXPECT_EQ(meta(tensor).amax, 3072);
  EXPECT_THAT(values(tensor.cast(device(), e4m3)), ElementsAre(-1024, 3072)) << "a stale amax would saturate";
  EXPECT_THAT(values(tensor.abs(device())), ElementsAre(1024, 3072));
  EXPECT_THROW(tensor.multiply(device(), plain({2, 2})), Error);

  EXPECT_FALSE(tensor.has_inf_or_nan(device()));
  for (const float factor : {INFINITY, NAN}) {
    const ScalingTensor copy = tensor.clone(device());
    copy.multiply(device(), factor);
    EXPECT_TRUE(copy.has_inf_or_nan(device()));
    copy.clear(device());
    EXPECT_FALSE(copy.has_inf_or_nan(device()));
    EXPECT_THAT(values(copy), ElementsAre(0, 0));
  }
  tensor.divide(device(), 0);
  EXPECT_TRUE(tensor.has_inf_or_nan(device()));
}

TEST_P(ScalingTensors, UnscaleFindsWhatTheCodesHide) {
  const Tensor found = plain({0});
  const ScalingTensor finite = scaled({4096, 1024}, e4m3);
  finite.unscale(device(), plain({1024}), found);
  EXPECT_THAT(values(finite), ElementsAre(4, 1));
  EXPECT_EQ(meta(finite).amax, 4);
  EXPECT_THAT(device().read_floats(found), ElementsAre(0));

  const ScalingTensor overflowed = scaled({INFINITY, 1}, e4m3);
  ASSERT_EQ(bytes(overflowed.payload())[0], 0x7E);
  overflowed.unscale(device(), plain({1024}), found);
  finite.unscale(device(), plain({1}), found);
  EXPECT_THAT(device().read_floats(found), ElementsAre(1));
}

TEST_P(ScalingTensors, IsNanAndAbsKnowEveryFp8Code) {
  std::vector<uint8_t> codes(256);
  std::iota(codes.begin(), codes.end(), 0);
  for (const DType dtype : {e4m3, e5m2}) {
    const ScalingTensor tensor = ScalingTensor::zeros(device(), dtype, 1, 256);
    device().upload(tensor.payload(), codes.data());
    const std::vector<uint8_t> flags = bytes(tensor.is_nan(device()));
    const std::vector<uint8_t> magnitudes = bytes(tensor.abs(device()).payload());
    std::vector<int> nans;
    for (const int code : codes) {
      if (flags[code] != 0) nans.push_back(code);
      EXPECT_EQ(magnitudes[code], code & 0x7F);
    }
    EXPECT_EQ(nans,
              (dtype == e4m3 ? std::vector{0x7F, 0xFF} : std::vector{0x7D, 0x7E, 0x7F, 0xFD, 0xFE, 0xFF}));
  }
}

TEST_P(ScalingTensors, ViewsShareTheMetaAndCopiesDoNot) {
  const ScalingTensor tensor = scaled({1, 2, -3, 4}, e4m3, 2);
  const ScalingTensor padded = tensor.pad(device(), 3, 16);
  const ScalingTensor transposed = padded.transpose(device());
  const ScalingTensor copy = tensor.clone(device());
  const ScalingTensor magnitudes = tensor.abs(device());
  tensor.flatten().multiply(device(), 2);
  EXPECT_THAT(values(tensor), ElementsAre(2, 4, -6, 8));
  EXPECT_THAT(values(padded.col_range(0, 3)), ElementsAre(2, 4, 0, -6, 8, 0, 0, 0, 0));
  Floats columns = {2, -6, 0, 4, 8};
  columns.resize(48);
  EXPECT_EQ(values(transposed), columns);
  EXPECT_THAT(values(copy), ElementsAre(1, 2, -3, 4));
  EXPECT_THAT(values(magnitudes), ElementsAre(1, 2, 3, 4));
  EXPECT_THAT([&] { padded.cast(device(), f16).transpose(device()); },
              ThrowsMessage<Error>(HasSubstr("only FP8")));
}

TEST_P(ScalingTensors, CastTransposeIsACastAndThenATranspose) {
  Floats ramp(160);
  std::iota(ramp.begin(), ramp.end(), -70.0F);
  for (const DType dtype : {e4m3, e5m2}) {
    const auto [rows, columns] = ScalingTensor::cast_transpose(device(), plain(ramp, 5), dtype);
    const ScalingTensor expected = scaled(ramp, dtype, 5);
    EXPECT_EQ(values(rows), values(expected));
    rows.multiply(device(), 3);
    expected.multiply(device(), 3);
    EXPECT_EQ(values(columns), values(expected.transpose(device())));
  }
  EXPECT_THROW(ScalingTensor::cast_transpose(device(), plain(ramp, 5), f16), Error);
}

TEST_P(ScalingTensors, ALockedMetaIsOverwrittenButNotReplaced) {
  const MetaTable table(device(), 3);
  ScalingTensor tensor(device().allocate(e4m3, 1, 1), table.at(1, e4m3));
  tensor.assign(device(), plain({2}));
  EXPECT_THAT(device().read_floats(table.amaxes()), ElementsAre(0, 2, 0));

  const ScalingMeta other = scaled({8}, e4m3).meta();
  EXPECT_THAT([&] { tensor.replace_meta(other); }, ThrowsMessage<Error>(HasSubstr("locked")));
  tensor.meta().overwrite(device(), other);
  EXPECT_THAT(device().read_floats(table.amaxes()), ElementsAre(0, 8, 0));
  EXPECT_THAT(values(tensor), ElementsAre(8));

  ScalingTensor copy = tensor.clone(device());
  copy.replace_meta(scaled({2}, e4m3).meta());
  EXPECT_THAT(values(copy), ElementsAre(2));
}

INSTANTIATE_TEST_SUITE_P(, ScalingTensors, testing::Bool(),
                         [](const testing::TestParamInfo<bool>& gpu) { return gpu.param ? "gpu" : "cpu"; });

}  // namespace
}  // namespace quaver::test
