#include "tests/kernels/attention_scenes.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/random.h"
#include "kernels/choice/choice.h"

namespace quaver::test {
namespace {

using enum DType;

// Query 5 sees no key at all.
Tensor random_mask(OpCase& t, int64_t queries, int64_t keys) {
  std::vector<uint8_t> hidden(queries * keys);
  for (int64_t i = 0; i < queries * keys; ++i)
    hidden[i] = i / keys == 5 || random_u64(1, 0, i) % 3 == 0 ? 1 : 0;
  Tensor mask = t.output(u8, queries, keys);
  t.device().upload(mask, hidden.data());
  return mask;
}

Tensor samples_of(OpCase& t, const std::vector<int32_t>& lengths, int64_t rows) {
  std::vector<int32_t> samples;
  for (int32_t sample = 0; sample < std::ssize(lengths); ++sample)
    samples.insert(samples.end(), lengths[sample], sample);
  samples.resize(rows, -1);
  return t.ints(samples);
}

// The scene's kernel is that for its dropout, which grad_op leaves out where cuDNN would draw it.
std::optional<Kernel> kernel_for(const Scene& s, const AttentionGrad& op) {
  return op.in.dropout.rate == s.dropout ? s.kernel : std::nullopt;
}

}  // namespace

AttentionGrad grad_op(OpCase& t, const Scene& s, DType dtype) {
  const int64_t batch = s.query_lengths.empty() ? 3 : 1;
  const int64_t q_width = s.heads * s.width;
  const int64_t kv_width = s.kv_heads * s.width;
  const Tensor kv = t.normal(dtype, batch * s.keys, 2 * kv_width);
  const Tensor dkv = t.output(dtype, kv.rows, kv.cols);
  AttentionInputs in{t.normal(dtype, batch * s.queries, q_width, s.query_deviation),
                     kv.col_range(0, kv_width),
                     kv.col_range(kv_width, kv_width),
                     batch,
                     s.heads,
                     1 / std::sqrt(static_cast<float>(s.width)),
                     s.causal};
  const auto keys = static_cast<int32_t>(s.keys);
  // Two keys under hundreds of queries would get gradients far above the typical, which the bounds go by.
  if (s.padded) in.key_lengths = t.ints({keys, keys < 256 ? 2 : 70, keys - 29});
  if (s.segments) {
    std::vector<int32_t> segments(kv.rows);
    for (int64_t i = 0; i < kv.rows; ++i) segments[i] = static_cast<int32_t>(i / 13);
    in.segments = t.ints(segments);
  }
  if (s.arbitrary) in.hidden_keys = random_mask(t, s.queries, s.keys);
  in.window = s.window;
  if (batch == 1) {
    const Tensor samples = samples_of(t, s.query_lengths, s.queries);
    in.packing = {samples, s.key_lengths.empty() ? samples : samples_of(t, s.key_lengths, s.keys),
                  std::ranges::max(s.query_lengths) + 3};
  }
  if (s.bias) in.bias = t.normal(dtype, s.heads, in.packing ? 2 * in.longest() - 1 : s.queries + s.keys - 1);
  in.dropout = t.dropout(s.dropout, 0, s.heads * in.longest());
  in.factored_draws = s.kernel == Kernel::sm90_bounded_attention || s.kernel == Kernel::portable_attention;
  if (const Card card = tested_card(); in.factored_draws && !card.sm90()) {
    // The CPU cannot draw cuDNN's mask. BothPassesDropTheSameEntries checks that one.
    const Kernel kernel = choose(Attention{in}, {card}).kernel;
    in.factored_draws = kernel == Kernel::portable_attention;
    if (kernel == Kernel::cudnn_attention) in.dropout.rate = 0;
  }
  return {in,
          t.output(dtype, in.q.rows, q_width),
          t.output(f32, batch * s.heads, s.queries),
          t.normal(dtype, in.q.rows, q_width),
          t.output(dtype, in.q.rows, q_width),
          dkv.col_range(0, kv_width),
          dkv.col_range(kv_width, kv_width),
          s.bias ? t.normal(f32, s.heads, in.bias.cols, 0.1F) : Tensor{},
          s.coarse_dq,
          t.device().options().deterministic};
}

AttentionGrad run_both(OpCase& t, const Scene& s, DType dtype) {
  AttentionGrad op = grad_op(t, s, dtype);
  t.run(Attention{op.in, {op.out}, op.stats}, kernel_for(s, op));
  t.run(op, kernel_for(s, op));
  return op;
}

void compare(const Scene& scene, DType dtype, const DeviceOptions& options) {
  // Fused kernels round the probabilities and their gradients to 16 bits before the second product.
  const Tolerance tolerance{dtype == f32 ? 1e-5 : dtype == bf16 ? 6e-3 : 1e-3};
  const auto test = [&](OpCase& t) {
    const AttentionGrad op = run_both(t, scene, dtype);
    t.expect("out", op.out, tolerance);
    // A blind query's is -infinity.
    const int64_t seeing =
        op.in.packing ? std::reduce(scene.query_lengths.begin(), scene.query_lengths.end()) : scene.queries;
    if (!scene.arbitrary) t.expect("stats", op.stats.col_range(0, seeing), {1e-4});
    t.expect("dq", op.dq, tolerance);
    t.expect("dk", op.dk, tolerance);
    t.expect("dv", op.dv, tolerance);
    t.expect("dbias", op.dbias, {2 * tolerance.relative});
  };
  compare_devices(fmt::format("{} {}", scene.name, name_of(dtype)), test, options);
}

Tensor unit_angles(OpCase& t, int64_t positions, int64_t width) {
  std::vector<float> values(positions * width);
  for (int64_t i = 0; i < positions * width; ++i) {
    const auto angle = static_cast<float>(random_u64(2, i / width, i % (width / 2)) % 1000);
    values[i] = i % width < width / 2 ? std::cos(angle) : std::sin(angle);
  }
  Tensor angles = t.output(f32, positions, width);
  t.device().upload(angles, values.data());
  return angles;
}

void compare_with_casts(Scene scene, Turning turning) {
  scene.coarse_dq = true;
  compare_devices(fmt::format("{}, rotation {}", scene.name, static_cast<int>(turning)), [&](OpCase& t) {
    AttentionGrad op = grad_op(t, scene, bf16);
    const CastOut out = t.cast_out(bf16, op.out.rows, op.out.cols, {.wide = true, .fp8 = true});
    op.out = out.wide;
    t.run(Attention{op.in, out, op.stats});
    t.expect("out", out, {6e-3});

    // Self-attention's three gradients share a matrix; cross attention's dq lies elsewhere.
    const int64_t before = scene.queries == scene.keys ? op.dq.cols : 0;
    const Tensor all = t.output(bf16, op.dk.rows, before + 2 * op.dk.cols);
    if (before > 0) op.dq = all.col_range(0, before);
    op.dv = all.col_range(before + op.dk.cols, op.dk.cols);
    op.dk = all.col_range(before, op.dk.cols);
    const Cast cast{all, t.cast_out(bf16, all.rows, all.cols, {.fp8 = true, .sums = true}, e5m2)};
    Rotate back;
    if (turning != Turning::none) {
      const auto keys = static_cast<int32_t>(scene.keys);
      back = {all.col_range(0, before + op.dk.cols), unit_angles(t, keys, scene.width),
              turning == Turning::by_position ? t.random_ints(all.rows, 0, keys) : Tensor{}, keys, true};
    }
    HeadNorm norm;
    if (turning == Turning::normed) {
      norm = {.x = t.normal(bf16, all.rows, back.x.cols),
              .q_gamma = t.normal(bf16, 1, scene.width),
              .k_gamma = t.normal(bf16, 1, scene.width),
              .query_heads = scene.heads,
              .dq_gamma = t.normal(f32, 1, scene.width),
              .dk_gamma = t.normal(f32, 1, scene.width)};
    }
    t.run(AttentionGradCast{op, cast, back, norm}, kernel_for(scene, op));
    t.expect("dq_gamma", norm.dq_gamma, {6e-3});
    t.expect("dk_gamma", norm.dk_gamma, {6e-3});
    t.expect("gradients", cast.y, {6e-3});
  });
}

}  // namespace quaver::test
