#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "core/random.h"
#include "kernels/devices/devices.h"

namespace quaver::test {
namespace {

constexpr int64_t kHeads = 2;
constexpr int64_t kWidth = 3;  // both query heads read one key head
constexpr int64_t kLongest = 7;

struct FlatScene {
  const char* name;
  std::vector<int32_t> queries;  // each row's sample
  std::vector<int32_t> keys;     // empty in self-attention
  bool causal = false;
  int64_t window = 0;
  bool biased = false;
  bool packed = true;  // if not, there is one sample of kLongest rows

  const std::vector<int32_t>& key_samples() const { return keys.empty() ? queries : keys; }
};

using Reals = std::vector<double>;
struct FormulaInputs {
  Reals q, k, v, bias;
};

Reals attention_by_formula(const FlatScene& scene, const FormulaInputs& in) {
  const std::vector<int32_t>& keys = scene.key_samples();
  Reals out(in.q.size());
  for (int64_t row = 0; row < std::ssize(scene.queries) * kHeads; ++row) {
    const int64_t query = row / kHeads;
    double total = 0;
    for (int64_t key = 0; key < std::ssize(keys); ++key) {
      if (keys[key] < 0 || keys[key] != scene.queries[query] || (scene.causal && key > query) ||
          (scene.window > 0 && std::abs(key - query) >= scene.window))
        continue;
      double score =
          scene.biased ? in.bias[row % kHeads * (2 * kLongest - 1) + key - query + kLongest - 1] : 0;
      for (int64_t i = 0; i < kWidth; ++i) score += 0.5 * in.q[row * kWidth + i] * in.k[key * kWidth + i];
      total += std::exp(score);
      for (int64_t i = 0; i < kWidth; ++i) out[row * kWidth + i] += std::exp(score) * in.v[key * kWidth + i];
    }
    for (int64_t i = 0; total > 0 && i < kWidth; ++i) out[row * kWidth + i] /= total;
  }
  return out;
}

void check_against_formula(const FlatScene& scene) {
  SCOPED_TRACE(scene.name);
  const std::unique_ptr<Device> device = make_cpu_device();
  device->reserve(4 << 20);
  uint64_t stream = 0;
  // Results start as noise too, so that a row which is not written shows.
  const auto noise = [&](int64_t rows, int64_t cols) {
    std::vector<float> values(rows * cols);
    ++stream;
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = random_normal(stream, 0, i);
    Tensor tensor = device->allocate(DType::f32, rows, cols);
    device->write_floats(tensor, values);
    return tensor;
  };
  const auto list = [&](const std::vector<int32_t>& values) {
    Tensor tensor = device->allocate(DType::i32, std::ssize(values), 1);
    device->upload(tensor, values.data());
    return tensor;
  };
  const auto reals = [&](const Tensor& tensor) {
    const std::vector<float> values = tensor ? device->read_floats(tensor) : std::vector<float>{};
    return Reals(values.begin(), values.end());
  };

  const int64_t queries = std::ssize(scene.queries);
  const int64_t keys = std::ssize(scene.key_samples());
  AttentionInputs in{.q = noise(queries, kHeads * kWidth),
                     .k = noise(keys, kWidth),
                     .v = noise(keys, kWidth),
                     .heads = kHeads,
                     .scale = 0.5F,
                     .causal = scene.causal,
                     .bias = scene.biased ? noise(kHeads, 2 * kLongest - 1) : Tensor{},
                     .window = scene.window};
  const Tensor samples = list(scene.queries);
  if (scene.packed) in.packing = {samples, scene.keys.empty() ? samples : list(scene.keys), kLongest};
  const AttentionGrad op{in,
                         noise(queries, in.q.cols),
                         noise(kHeads, queries),
                         noise(queries, in.q.cols),
                         noise(queries, in.q.cols),
                         noise(keys, kWidth),
                         noise(keys, kWidth),
                         scene.biased ? device->zeros(DType::f32, kHeads, in.bias.cols) : Tensor{}};
  device->run(Attention{in, {op.out}, op.stats});
  device->run(op);

  FormulaInputs values{reals(in.q), reals(in.k), reals(in.v), reals(in.bias)};
  const Reals expected = attention_by_formula(scene, values);
  const Reals out = reals(op.out);
  for (std::size_t i = 0; i < out.size(); ++i) EXPECT_NEAR(out[i], expected[i], 1e-5) << "out " << i;

  const Reals dout = reals(op.dout);
  const auto check_gradient = [&](const char* name, Reals& input, const Reals& actual) {
    for (std::size_t i = 0; i < input.size(); ++i) {
      const auto objective_at = [&](double value) {
        std::swap(input[i], value);
        const Reals moved = attention_by_formula(scene, values);
        input[i] = value;
        return std::inner_product(moved.begin(), moved.end(), dout.begin(), 0.0);
      };
      EXPECT_NEAR(actual[i], (objective_at(input[i] + 1e-6) - objective_at(input[i] - 1e-6)) / 2e-6, 1e-5)
          << name << " " << i;
    }
  };
  check_gradient("dq", values.q, reals(op.dq));
  check_gradient("dk", values.k, reals(op.dk));
  check_gradient("dv", values.v, reals(op.dv));
  check_gradient("dbias", values.bias, reals(op.dbias));
}

TEST(FlatAttention, FollowsItsFormulaInBothPasses) {
  // Sample 2 has no rows, sample 1 has one, and sample 3 the most.
  const std::vector<int32_t> mixed = {0, 0, 0, 1, 3, 3, 3, 3, 3, 3, 3, 4, 4, -1, -1};
  const std::vector<int32_t> whole(kLongest, 0);
  for (const FlatScene& scene : std::vector<FlatScene>{
           {"causal", mixed, {}, true},
           {"both ways, with a bias", mixed, {}, false, 0, true},
           {"a causal window, with a bias", mixed, {}, true, 3, true},
           {"a window both ways", mixed, {}, false, 2},
           {"a window of 1", mixed, {}, true, 1},
           {"single tokens and no filler", {0, 1, 2, 3}, {}, true},
           {"mostly empty", {5, -1, -1, -1, -1, -1}, {}, true},
           {"empty", {-1, -1, -1}, {}, true, 0, true},
           {"cross, where 2 has no keys and 1 no queries", {0, 0, 2, 3, 4, 4, 4, -1}, mixed},
           {"an unpacked causal window", whole, {}, true, 3, false, false},
           {"an unpacked window both ways", whole, {}, false, 2, true, false}}) {
    check_against_formula(scene);
  }
}

}  // namespace
}  // namespace quaver::test
