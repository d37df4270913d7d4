#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "kernels/device.h"

namespace quaver::test {

// How far a GPU result may lie from the CPU's, as |difference| / |result| over a whole tensor. A single
// element may be off by a last place, plus 30 times this share of the tensor's typical magnitude.
struct Tolerance {
  double relative = 0;  // 0 asks for the same bits
};
constexpr Tolerance kSameBits{0};
// Sums in another order, and functions that differ in their last bits.
Tolerance rounding_of(DType dtype);

// The forms of a CastOut to ask for.
struct OutForms {
  bool wide = false;
  bool fp8 = false;
  bool sums = false;
};

// One run of a test on one device. Inputs are the same on every device, outputs start poisoned, and
// every tensor lies between guard bytes.
class OpCase {
 public:
  explicit OpCase(Device& device) : device_(device) {}

  Device& device() { return device_; }
  // If a kernel is named, it must be the one that a Hopper takes.
  void run(const Op& op, std::optional<Kernel> kernel = {});

  Tensor output(DType dtype, int64_t rows, int64_t cols);
  Tensor floats(DType dtype, int64_t rows, int64_t cols, const std::vector<float>& values);
  Tensor normal(DType dtype, int64_t rows, int64_t cols, float deviation = 1);
  Tensor ints(const std::vector<int32_t>& values);
  // `count` values in [least, limit).
  Tensor random_ints(int64_t count, int32_t least, int32_t limit);
  Tensor slot(float scale);
  Tensor batch_state();
  Dropout dropout(float rate, float path_rate, int64_t rows_per_sample);
  // FP8 forms are left out where the width rules them out.
  CastOut cast_out(DType dtype, int64_t rows, int64_t cols, OutForms forms, DType fp8 = DType::e4m3,
                   float scale = 32);
  // To both forms, with a watcher.
  BlockCast block_cast(const Tensor& x, ScaleLayout layout, DType fp8);

  // Marks a result, which must be finite, for comparison between the devices.
  void expect(const std::string& name, const Tensor& tensor, Tolerance tolerance);
  // Every form of it. The transposed form must hold exactly the bytes of the other.
  void expect(const std::string& name, const CastOut& out, Tolerance tolerance);
  // What FP8 codes stand for, which may be `tolerance` apart before they are rounded.
  void expect_codes(const std::string& name, DType fp8, std::vector<float> values, Tolerance tolerance);
  void expect_value(const std::string& name, double value, Tolerance tolerance);

  void check_guards();
  void compare_with(const OpCase& reference) const;

 private:
  struct Result {
    std::string name;
    DType dtype;
    std::vector<float> values;
    Tolerance tolerance;
  };

  Device& device_;
  uint64_t draws_ = 0;
  std::vector<Tensor> guards_;
  std::vector<Result> results_;
};

Device& cpu_device();
// The rules of the GPU that the tests compare the CPU with, or a Hopper's if there is none.
Card tested_card();

using OpTest = std::function<void(OpCase&)>;

// Runs `test` on the CPU and on the GPU and compares what it marked. With no GPU, the CPU's run is
// still checked and the test counts as skipped. So it does for a GEMM that the card lacks.
void compare_devices(const std::string& what, const OpTest& test, const DeviceOptions& options = {});
// Runs `test`, which makes its own assertions, on the CPU and on any GPU.
void on_each_device(const OpTest& test);

}  // namespace quaver::test
