#include "tests/kernels/op_case.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "core/random.h"
#include "kernels/choice/choice.h"
#include "kernels/devices/devices.h"
#include "tests/support/gpu.h"

namespace quaver::test {
namespace {

constexpr int64_t kArenaBytes = int64_t{1} << 30;
constexpr int64_t kGuardBytes = 4096;
constexpr uint8_t kPoison = 0xFF;  // a NaN in every floating-point type

std::unique_ptr<Device> with_arena(std::unique_ptr<Device> device) {
  device->reserve(kArenaBytes);
  return device;
}

// They are never destroyed, since the CUDA runtime may shut down first.
Device* gpu_device(const DeviceOptions& options) {
  static Device* devices[2] = {};
  if (!has_gpu()) return nullptr;
  Device*& device = devices[options.deterministic ? 1 : 0];
  if (device == nullptr) device = with_arena(make_cuda_device(options)).release();
  return device;
}

double last_place_of(DType dtype) {
  switch (dtype) {
    case DType::e5m2: return 0x1p-2;
    case DType::e4m3: return 0x1p-3;
    case DType::bf16: return 0x1p-7;
    case DType::f16: return 0x1p-10;
    default: return 0x1p-23;
  }
}

// A difference of e before rounding tips a share e / step of the codes, each by a whole step.
Tolerance after_rounding(Tolerance before, DType fp8) {
  return {std::sqrt(before.relative * last_place_of(fp8))};
}

}  // namespace

Tolerance rounding_of(DType dtype) {
  if (dtype == DType::f32) return {1e-5};
  return {dtype == DType::bf16 ? 2e-3 : 1e-3};
}

Device& cpu_device() {
  static const std::unique_ptr<Device> device = with_arena(make_cpu_device());
  return *device;
}

Card tested_card() { return cuda_unavailable() ? kHopper : card_of_gpu(); }

void OpCase::run(const Op& op, std::optional<Kernel> kernel) {
  if (kernel) {
    const Choice choice = choose_any(op, {kHopper, device_.options().deterministic});
    EXPECT_EQ(name_of(choice.kernel), name_of(*kernel)) << choice.because;
  }
  device_.run(op);
}

Tensor OpCase::output(DType dtype, int64_t rows, int64_t cols) {
  const int64_t bytes = rows * cols * size_of(dtype);
  const Tensor whole = device_.allocate(DType::u8, 1, bytes + 2 * kGuardBytes);
  device_.upload(whole, std::vector<uint8_t>(whole.cols, kPoison).data());
  guards_.push_back(whole.col_range(0, kGuardBytes));
  guards_.push_back(whole.col_range(kGuardBytes + bytes, kGuardBytes));
  return {whole.data + kGuardBytes, dtype, rows, cols, cols, whole.owner};
}

Tensor OpCase::floats(DType dtype, int64_t rows, int64_t cols, const std::vector<float>& values) {
  Tensor tensor = output(dtype, rows, cols);
  device_.write_floats(tensor, values);
  return tensor;
}

Tensor OpCase::normal(DType dtype, int64_t rows, int64_t cols, float deviation) {
  Tensor values = cpu_device().allocate(DType::f32, rows, cols);
  cpu_device().run(Initialize{values, 0, deviation, ++draws_});
  return floats(dtype, rows, cols, cpu_device().read_floats(values));
}

Tensor OpCase::ints(const std::vector<int32_t>& values) {
  Tensor tensor = output(DType::i32, std::ssize(values), 1);
  device_.upload(tensor, values.data());
  return tensor;
}

Tensor OpCase::random_ints(int64_t count, int32_t least, int32_t limit) {
  std::vector<int32_t> values(count);
  for (int32_t& value : values)
    value = least + static_cast<int32_t>(random_u64(0, 0, ++draws_) % (limit - least));
  return ints(values);
}

Tensor OpCase::slot(float scale) { return device_.place(ScaleSlot{.scale_inv = 1 / scale, .scale = scale}); }

Tensor OpCase::batch_state() {
  return device_.place(MicroBatchState{.dropout_key = 77, .first_sample = 3, .target_weight = 0.125F});
}

Dropout OpCase::dropout(float rate, float path_rate, int64_t rows_per_sample) {
  return {rate, path_rate, static_cast<uint32_t>(++draws_), rows_per_sample, batch_state()};
}

CastOut OpCase::cast_out(DType dtype, int64_t rows, int64_t cols, OutForms forms, DType fp8, float scale) {
  CastOut out;
  if (forms.fp8 && cols % kFp8Multiple == 0) {
    out = {.rows = output(fp8, rows, cols),
           .columns = output(fp8, cols, round_up(rows, kFp8Multiple)),
           .slot = slot(scale)};
  }
  if (forms.wide || !out.has_fp8()) out.wide = output(dtype, rows, cols);
  if (forms.sums) out.column_sums = normal(DType::f32, 1, cols);
  return out;
}

BlockCast OpCase::block_cast(const Tensor& x, ScaleLayout layout, DType fp8) {
  const int64_t padded = round_up(x.rows, kFp8Multiple);
  const auto scales = [&](int64_t height, int64_t reduced) {
    const auto [rows, cols] = block_scales_shape(layout, height, reduced);
    return normal(f32, rows, cols);
  };
  return {x,
          output(fp8, padded, x.cols),
          scales(padded, x.cols),
          output(fp8, x.cols, padded),
          scales(x.cols, padded),
          slot(1),
          layout};
}

void OpCase::expect(const std::string& name, const Tensor& tensor, Tolerance tolerance) {
  if (!tensor) return;
  std::vector<float> values = device_.read_floats(tensor);
  const auto bad = std::find_if_not(values.begin(), values.end(), is_finite) - values.begin();
  EXPECT_EQ(bad, tensor.size()) << name << " on " << device_.name() << " is unwritten or not finite at row "
                                << bad / tensor.cols << ", column " << bad % tensor.cols;
  results_.push_back({name, tensor.dtype, std::move(values), tolerance});
}

void OpCase::expect_value(const std::string& name, double value, Tolerance tolerance) {
  results_.push_back({name, DType::f32, {static_cast<float>(value)}, tolerance});
}

void OpCase::expect(const std::string& name, const CastOut& out, Tolerance tolerance) {
  expect(name + ".wide", out.wide, tolerance);
  expect(name + ".column_sums", out.column_sums, {std::max(tolerance.relative, 1e-5)});
  if (!out.has_fp8()) return;
  const Tolerance codes = after_rounding(tolerance, out.fp8_dtype());
  expect(name + ".rows", out.rows, codes);
  expect(name + ".columns", out.columns, codes);
  expect_value(name + ".amax", device_.fetch<ScaleSlot>(out.slot)[0].amax, {4 * tolerance.relative});
  if (!out.rows || !out.columns) return;
  const std::vector<uint8_t> rows = device_.fetch<uint8_t>(out.rows);
  const std::vector<uint8_t> columns = device_.fetch<uint8_t>(out.columns);
  const uint8_t* row_codes = rows.data();
  const uint8_t* column_codes = columns.data();
  int64_t wrong = 0;
  for (int64_t col = 0; col < out.columns.rows; ++col) {
    for (int64_t row = 0; row < out.columns.cols; ++row) {
      wrong += *column_codes++ != (row < out.rows.rows ? row_codes[row * out.rows.cols + col] : 0) ? 1 : 0;
    }
  }
  EXPECT_EQ(wrong, 0) << name << " on " << device_.name() << ": the transposed form differs";
}

void OpCase::expect_codes(const std::string& name, DType fp8, std::vector<float> values,
                          Tolerance tolerance) {
  results_.push_back({name, fp8, std::move(values), after_rounding(tolerance, fp8)});
}

void OpCase::check_guards() {
  const std::vector<uint8_t> intact(kGuardBytes, kPoison);
  for (std::size_t i = 0; i < guards_.size(); ++i) {
    EXPECT_TRUE(device_.fetch<uint8_t>(guards_[i]) == intact)
        << device_.name() << " wrote outside tensor " << i / 2;
  }
}

void OpCase::compare_with(const OpCase& reference) const {
  ASSERT_EQ(results_.size(), reference.results_.size());
  for (std::size_t index = 0; index < results_.size(); ++index) {
    const auto& [name, dtype, values, tolerance] = results_[index];
    const float* got = values.data();
    const float* want = reference.results_[index].values.data();
    const double last_place = tolerance.relative > 0 ? last_place_of(dtype) : 0;
    double errors = 0;
    double squares = 0;
    double worst = 0;
    std::size_t worst_at = 0;
    for (std::size_t i = 0, count = values.size(); i < count; ++i) {
      const double error = fabs(double{got[i]} - want[i]);
      errors += error * error;
      squares += double{want[i]} * want[i];
      const double excess = error - last_place * fabs(double{want[i]});
      if (excess > worst) {
        worst = excess;
        worst_at = i;
      }
    }
    const double typical = std::sqrt(squares / static_cast<double>(values.size()));
    EXPECT_TRUE(std::sqrt(errors) <= tolerance.relative * std::sqrt(squares) &&
                worst <= 30 * tolerance.relative * typical)
        << fmt::format("{}: relative error {:.3g} against {:.3g}; element {} is {} instead of {}", name,
                       std::sqrt(errors / squares), tolerance.relative, worst_at, got[worst_at],
                       want[worst_at]);
  }
}

void compare_devices(const std::string& what, const OpTest& test, const DeviceOptions& options) {
  SCOPED_TRACE(what);
  OpCase reference(cpu_device());
  test(reference);
  reference.check_guards();
  QUAVER_NEED_GPU();
  OpCase candidate(*gpu_device(options));
  try {
    test(candidate);
  } catch (const std::exception& error) {
    if (std::string_view(error.what()).find(": the card has no ") != std::string_view::npos)
      GTEST_SKIP() << error.what();
    FAIL() << error.what();
  }
  candidate.check_guards();
  candidate.compare_with(reference);
}

void on_each_device(const OpTest& test) {
  for (Device* device : {&cpu_device(), gpu_device({})}) {
    if (device == nullptr) continue;
    SCOPED_TRACE(device->name());
    OpCase one(*device);
    test(one);
    one.check_guards();
  }
}

}  // namespace quaver::test
