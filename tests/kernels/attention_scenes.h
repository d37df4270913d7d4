#pragma once

#include <optional>
#include <vector>

#include "tests/kernels/op_case.h"

// Attention's two passes over three samples of random data, or over one pass of packed samples.
namespace quaver::test {

struct Scene {
  const char* name;
  int64_t queries, keys, heads, kv_heads, width;
  bool causal = false, padded = false, segments = false, arbitrary = false, bias = false;
  float dropout = 0;
  float query_deviation = 1;
  bool coarse_dq = false;
  int64_t window = 0;
  // If there are any, the lengths of packed samples. `queries` and `keys` are then the rows of the whole
  // pass.
  std::vector<int32_t> query_lengths = {};
  std::vector<int32_t> key_lengths = {};  // of cross attention
  std::optional<Kernel> kernel = {};      // what both passes must take on a Hopper
};

// With K and V as slices of one tensor, as the layers have them.
AttentionGrad grad_op(OpCase& t, const Scene& s, DType dtype);
AttentionGrad run_both(OpCase& t, const Scene& s, DType dtype);

// The GPU against the CPU.
void compare(const Scene& scene, DType dtype, const DeviceOptions& options = {});
// Likewise in BF16 with FP8 results, and with what turns dq and dk back on their way.
enum class Turning : uint8_t { none, by_row, by_position, normed };
void compare_with_casts(Scene scene, Turning turning);

// Real cosines and sines, which leave the gradients as large as they were.
Tensor unit_angles(OpCase& t, int64_t positions, int64_t width);

}  // namespace quaver::test
