#include "engine/smoke/probes.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "kernels/choice/choice.h"
#include "kernels/devices/devices.h"

namespace quaver::smoke {
namespace {

// One probe's tensors and ops on one device. The CPU draws the inputs, so every device gets the same.
class ProbeRun {
 public:
  ProbeRun(Device& device, Device& cpu) : device_(device), cpu_(cpu) {}

  Tensor zeros(DType dtype, int64_t rows, int64_t cols) { return device_.zeros(dtype, rows, cols); }

  Tensor normal(DType dtype, int64_t rows, int64_t cols) {
    const Tensor values = cpu_.allocate(DType::f32, rows, cols);
    cpu_.run(Initialize{values, 0, 1, ++draws_});
    Tensor tensor = device_.allocate(dtype, rows, cols);
    device_.write_floats(tensor, cpu_.read_floats(values));
    return tensor;
  }

  Tensor ints(const std::vector<int32_t>& values) {
    Tensor tensor = device_.allocate(DType::i32, std::ssize(values), 1);
    device_.upload(tensor, values.data());
    return tensor;
  }

  Tensor slot(float scale) { return device_.place(ScaleSlot{.scale_inv = 1 / scale, .scale = scale}); }

  void run(const Op& op, std::initializer_list<Tensor> results) {
    const Kernel kernel = choose_any(op, device_.options().target()).kernel;
    if (kernel != Kernel::only && std::ranges::count(kernels, name_of(kernel)) == 0)
      kernels.push_back(name_of(kernel));
    device_.run(op);
    for (const Tensor& result : results) outputs.push_back(device_.read_floats(result));
  }

  std::vector<std::string_view> kernels;
  std::vector<std::vector<float>> outputs;

 private:
  Device& device_;
  Device& cpu_;
  uint64_t draws_ = 0;
};

struct Probe {
  std::string name;
  double tolerance;
  std::function<void(ProbeRun&)> body;
};

// A few times what rounding gives. A wrong kernel is off by about 1.
constexpr double kProductTolerance = 0.01;
constexpr double kAttentionTolerance = 0.02;
constexpr double kCodesTolerance = 0.05;

constexpr int64_t kProbeSide = 256;

// As in fprop, dgrad and wgrad.
void probe_wide_gemms(ProbeRun& p, DType dtype) {
  const auto square = [&](DType type) { return p.normal(type, kProbeSide, kProbeSide); };
  for (const Gemm& op :
       {Gemm{{square(dtype)}, {square(dtype)}, square(dtype), p.normal(dtype, 1, kProbeSide)},
        Gemm{{square(dtype)}, {square(dtype), true}, square(dtype)},
        Gemm{{square(dtype), true}, {square(dtype), true}, square(DType::f32), {}, true}})
    p.run(op, {op.out});
}

Gemm fp8_gemm(ProbeRun& p, DType a, DType out) {
  const auto input = [&](DType dtype) {
    return GemmInput{.data = p.normal(dtype, kProbeSide, kProbeSide), .scales = p.slot(4)};
  };
  return {.a = input(a),
          .b = input(DType::e4m3),
          .out = p.normal(out, kProbeSide, kProbeSide),
          .accumulate = out == DType::f32,
          .fast_accumulation = a == DType::e4m3};
}

void probe_fp8_gemms(ProbeRun& p) {
  Gemm fprop = fp8_gemm(p, DType::e4m3, DType::bf16);
  fprop.bias = p.normal(DType::bf16, 1, kProbeSide);
  for (const Gemm& op : {fprop, fp8_gemm(p, DType::e5m2, DType::bf16), fp8_gemm(p, DType::e5m2, DType::f32)})
    p.run(op, {op.out});
}

void probe_activating_gemm(ProbeRun& p) {
  const Gemm gemm = fp8_gemm(p, DType::e4m3, DType::bf16);
  const CastOut y{.rows = p.zeros(DType::e4m3, kProbeSide, kProbeSide),
                  .columns = p.zeros(DType::e4m3, kProbeSide, kProbeSide),
                  .slot = p.slot(8)};
  p.run(GemmActivate{gemm, {.x = gemm.out, .y = y}}, {y.rows, y.columns});
}

void probe_blockwise_gemm(ProbeRun& p) {
  const auto input = [&](ScaleLayout layout) {
    const auto [rows, cols] = block_scales_shape(layout, kProbeSide, kProbeSide);
    return GemmInput{p.normal(DType::e4m3, kProbeSide, kProbeSide), false, p.normal(DType::f32, rows, cols),
                     layout};
  };
  const Gemm op{input(ScaleLayout::strips), input(ScaleLayout::tiles),
                p.zeros(DType::bf16, kProbeSide, kProbeSide)};
  p.run(op, {op.out});
}

// Muon's first product and its last. A symmetric result may be left half unwritten, so only the last is read.
void probe_stacked_gemms(ProbeRun& p) {
  constexpr int64_t kCount = 2;
  constexpr int64_t kRows = 128;
  const Tensor x = p.normal(DType::f16, kCount * kRows, kProbeSide);
  const Tensor square = p.zeros(DType::f16, kCount * kRows, kRows);
  const Tensor out = p.zeros(DType::f16, x.rows, x.cols);
  p.run(StackedGemm{{x}, {x}, square, kCount, true, 1.0F / kProbeSide}, {});
  p.run(StackedGemm{{square, Stacking::symmetric}, {x, Stacking::transposed}, out, kCount}, {out});
}

struct ProbedAttention {
  const char* name;
  int64_t width = 64;
  DType dtype = DType::bf16;
  int64_t window = 0;
  bool packed = false;
  bool biased = false;  // and so neither causal nor grouped, as in T5's encoder
};

// Two samples of 128 rows, or three and some filler in as many rows.
void probe_attention(ProbeRun& p, const ProbedAttention& kind) {
  constexpr int64_t kHeads = 2;
  constexpr int64_t kLength = 128;
  constexpr int64_t kRows = 2 * kLength;
  const int64_t width = kHeads * kind.width;
  const int64_t kv_width = kind.biased ? width : kind.width;
  AttentionInputs in{.q = p.normal(kind.dtype, kRows, width),
                     .k = p.normal(kind.dtype, kRows, kv_width),
                     .v = p.normal(kind.dtype, kRows, kv_width),
                     .batch = kind.packed ? 1 : 2,
                     .heads = kHeads,
                     .scale = 1 / std::sqrt(static_cast<float>(kind.width)),
                     .causal = !kind.biased,
                     .window = kind.window};
  if (kind.biased) {
    in.bias = p.normal(kind.dtype, kHeads, 2 * kLength - 1);
    in.key_lengths = p.ints({kLength, 99});
  }
  if (kind.packed) {
    std::vector<int32_t> samples(kRows, -1);
    for (int32_t row = 0; row < 230; ++row) samples[row] = row / 90;
    const Tensor listed = p.ints(samples);
    in.packing = {listed, listed, kLength};
  }
  const AttentionGrad grad{.in = in,
                           .out = p.zeros(kind.dtype, kRows, width),
                           .stats = p.zeros(DType::f32, in.batch * kHeads, in.queries()),
                           .dout = p.normal(kind.dtype, kRows, width),
                           .dq = p.zeros(kind.dtype, kRows, width),
                           .dk = p.zeros(kind.dtype, kRows, kv_width),
                           .dv = p.zeros(kind.dtype, kRows, kv_width),
                           .dbias = kind.biased ? p.zeros(DType::f32, kHeads, in.bias.cols) : Tensor{},
                           .coarse_dq = true};
  p.run(Attention{in, {grad.out}, grad.stats}, {grad.out});
  p.run(grad, {grad.dq, grad.dk, grad.dv});
}

std::vector<Probe> probes_for(const Card& card) {
  std::vector<Probe> probes;
  for (const DType dtype : {DType::bf16, DType::f16, DType::f32}) {
    probes.push_back({fmt::format("GEMM, {}", name_of(dtype)), kProductTolerance,
                      [dtype](ProbeRun& p) { probe_wide_gemms(p, dtype); }});
  }
  if (card.has_fp8()) {
    probes.push_back({"GEMM, fp8", kProductTolerance, probe_fp8_gemms});
    probes.push_back({"GEMM, fp8 with GELU", kCodesTolerance, probe_activating_gemm});
  }
  if (card.has_block_scales())
    probes.push_back({"GEMM, fp8 by blocks", kProductTolerance, probe_blockwise_gemm});
  probes.push_back({"GEMM, Muon's", kProductTolerance, probe_stacked_gemms});
  for (const ProbedAttention& kind : {ProbedAttention{"width 64"},
                                      {"width 128", 128},
                                      {"width 256", 256},
                                      {.name = "fp16", .dtype = DType::f16},
                                      {.name = "a window", .window = 40},
                                      {.name = "packed", .packed = true},
                                      {.name = "a bias", .biased = true}}) {
    probes.push_back({fmt::format("attention, {}", kind.name), kAttentionTolerance,
                      [kind](ProbeRun& p) { probe_attention(p, kind); }});
  }
  return probes;
}

// NaN if any output has one.
double largest_error(const ProbeRun& actual, const ProbeRun& reference) {
  double largest = 0;
  for (std::size_t output = 0; output < reference.outputs.size() && !std::isnan(largest); ++output) {
    double errors = 0;
    double squares = 0;
    for (std::size_t i = 0; i < reference.outputs[output].size(); ++i) {
      const double wanted = reference.outputs[output][i];
      const double difference = actual.outputs[output][i] - wanted;
      errors += difference * difference;
      squares += wanted * wanted;
    }
    if (const double error = std::sqrt(errors / squares); !(error <= largest)) largest = error;
  }
  return largest;
}

}  // namespace

std::vector<ProbeResult> run_probes(Device& device) {
  const std::unique_ptr<Device> cpu = make_cpu_device();
  cpu->reserve(kProbeArenaBytes);
  std::vector<ProbeResult> results;
  for (const Probe& probe : probes_for(device.options().card)) {
    ProbeResult result{.name = probe.name, .tolerance = probe.tolerance};
    ProbeRun reference(*cpu, *cpu);
    ProbeRun actual(device, *cpu);
    probe.body(reference);
    try {
      probe.body(actual);
      result.error = largest_error(actual, reference);
    } catch (const Error& error) {
      result.failure = error.what();
    }
    result.kernels = fmt::to_string(fmt::join(actual.kernels, ", "));
    results.push_back(std::move(result));
  }
  return results;
}

}  // namespace quaver::smoke
