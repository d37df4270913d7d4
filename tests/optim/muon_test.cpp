// Muon's rule and its ops against the definition, written out in FP64.
#include "optim/muon.h"

#include <gmock/gmock.h>

#include <array>
#include <cmath>
#include <map>
#include <numeric>

#include "kernels/devices/devices.h"
#include "optim/newton_schulz.h"
#include "optim/optimizer.h"

namespace quaver::test {
namespace {

using Exact = std::vector<double>;

// Four steps of X = aX + (bR + cR^2)X, with R = X X^T.
Exact orthogonalized(Exact x, int64_t rows, int64_t cols) {
  const double norm = std::sqrt(std::inner_product(x.begin(), x.end(), x.begin(), 0.0));
  for (double& value : x) value /= norm;
  for (const auto& [a, b, c] : {std::array{7.9867, -21.651, 15.2143},
                                {3.8694, -2.7082, 0.4913},
                                {3.3281, -2.4041, 0.4703},
                                {2.3433, -1.6592, 0.3941}}) {
    Exact r(rows * rows);
    for (int64_t i = 0; i < rows * rows; ++i) {
      const double* row = &x[i / rows * cols];
      r[i] = std::inner_product(row, row + cols, &x[i % rows * cols], 0.0);
    }
    const auto times_r = [&](const Exact& y) {
      Exact product(y.size());
      for (int64_t i = 0; i < rows * cols; ++i) {
        for (int64_t k = 0; k < rows; ++k) product[i] += r[i / cols * rows + k] * y[k * cols + i % cols];
      }
      return product;
    };
    const Exact once = times_r(x);
    const Exact twice = times_r(once);
    for (std::size_t i = 0; i < x.size(); ++i) x[i] = a * x[i] + b * once[i] + c * twice[i];
  }
  return x;
}

constexpr float kPeak = 0.01F;
constexpr float kRate = 3;
constexpr float kDecay = 0.5F;

// Matrices that are square, wide, tall and odd, alone and fused, under one rule.
class MuonRig {
 public:
  explicit MuonRig(MuonSettings settings, Precision precision = {}) {
    device->reserve(1 << 22);
    const auto declare = [&](const std::string& name, const std::vector<int64_t>& sizes, int64_t cols) {
      ParameterSpec spec{.name = name, .cols = cols};
      for (const int64_t size : sizes)
        spec.parts.push_back({name + std::to_string(spec.parts.size()), size, 0.1F});
      spec.forms = {.wide = true, .rows = cols % 16 == 0, .columns = cols % 16 == 0};
      spec.scale = scales.track(name, TensorRole::weight);
      parameters.declare(spec);
    };
    declare("qkv", {32, 16, 16}, 32);
    declare("ragged", {16, 8, 8}, 32);
    declare("gate_up", {48, 48}, 16);
    declare("odd", {7, 21}, 13);
    scales.allocate(*device);
    parameters.allocate(*device, precision, scales, true);
    parameters.initialize(*device, 1);
    settings.momentum = {.beta = 0.9F, .first_beta = 0.5F, .rising_updates = 2};
    const StepSettings step{.rules = {.schedule = {.decay = Decay::constant, .lr = kPeak, .warmup = 0}},
                            .first_loss_scale = 4};
    optimizer.emplace(
        *device, step,
        std::vector<UpdateGroup>{{std::make_shared<MuonRule>(settings), {Role::matrix}, kRate, kDecay}},
        parameters, scales);
  }

  std::vector<float> read(const Parameter& parameter, const Tensor& buffer, const Part& part) const {
    return device->read_floats(parameter.slice(buffer, part));
  }
  void draw_gradients(uint64_t key, float deviation = 1e-6F) {
    for (const Parameter& parameter : parameters.all())
      device->run(Initialize{parameter.grad, 0, deviation, key_for(key, parameter.name)});
  }
  void step() {
    optimizer->measure(*device);
    optimizer->step(*device, device->place(MicroBatchState{}));
  }
  // The masters and the momenta.
  std::vector<std::vector<float>> state() const {
    std::vector<std::vector<float>> all;
    for (const Trained& trained : optimizer->trained()) {
      all.push_back(device->read_floats(trained.parameter->master));
      all.push_back(device->read_floats(trained.state.at(0).tensor.payload()));
    }
    return all;
  }

  std::unique_ptr<Device> device = make_cpu_device();
  ParameterStore parameters;
  ScaleTable scales{{}};
  std::optional<Optimizer> optimizer;
};

// `tolerance` is a share of each step's length.
void expect_steps_follow_the_formula(MuonRig& rig, double tolerance) {
  std::map<std::string, Exact> momenta;
  int key = 0;
  for (const double beta : {0.5, 0.7, 0.9, 0.9}) {
    rig.draw_gradients(++key);
    std::map<std::string, std::pair<std::vector<float>, Exact>> before_and_moves;
    for (const Parameter& parameter : rig.parameters.all()) {
      for (const Part& part : parameter.parts) {
        const std::vector<float> grad = rig.read(parameter, parameter.grad, part);
        Exact& momentum = momenta.try_emplace(part.name, grad.size()).first->second;
        Exact move(grad.size());
        for (std::size_t i = 0; i < grad.size(); ++i) {
          momentum[i] = beta * momentum[i] + (1 - beta) * grad[i];
          move[i] = beta * momentum[i] + (1 - beta) * grad[i];
        }
        move = orthogonalized(move, part.size, parameter.cols);
        const double scale = std::sqrt(std::fmax(1, static_cast<double>(part.size) / parameter.cols));
        const std::vector<float> weight = rig.read(parameter, parameter.master, part);
        for (std::size_t i = 0; i < grad.size(); ++i)
          move[i] = -kPeak * kRate * (scale * move[i] + kDecay * weight[i]);
        before_and_moves[part.name] = {weight, move};
      }
    }
    rig.step();
    for (const Parameter& parameter : rig.parameters.all()) {
      EXPECT_THAT(rig.device->read_floats(parameter.grad), testing::Each(0.0F));
      for (const Part& part : parameter.parts) {
        const auto& [before, move] = before_and_moves[part.name];
        const std::vector<float> after = rig.read(parameter, parameter.master, part);
        double errors = 0;
        for (std::size_t i = 0; i < move.size(); ++i) errors += std::pow(after[i] - before[i] - move[i], 2);
        const double length = std::sqrt(std::inner_product(move.begin(), move.end(), move.begin(), 0.0));
        EXPECT_LT(std::sqrt(errors) / length, tolerance) << part.name << " in step " << key;
      }
    }
  }
}

TEST(Muon, FollowsTheFormulaInFp32) {
  MuonRig rig({});
  expect_steps_follow_the_formula(rig, 1e-4);
}

// The direction's rounding to BF16 is 0.17%, which a square matrix's small singular values magnify tenfold.
TEST(Muon, FollowsTheFormulaInFp16) {
  MuonRig rig({.narrow_iteration = true});
  expect_steps_follow_the_formula(rig, 0.03);
}

// An FP16 master of 0.1 is rounded by 3e-5, which is 0.7% of a step, and the momentum as the direction is.
TEST(Muon, FollowsTheFormulaWithNarrowState) {
  MuonRig rig({.narrow_momentum = true, .narrow_iteration = true}, {.scaled_matrices = true});
  EXPECT_EQ(rig.optimizer->trained().front().state_bytes(), 2 * 64 * 32);
  expect_steps_follow_the_formula(rig, 0.05);
}

TEST(Muon, BringsSingularValuesNearOneInEitherFormAndType) {
  constexpr int64_t kSide = 64;
  std::vector<float> diagonal(kSide * kSide);
  for (int64_t i = 0; i < kSide; ++i)
    diagonal[i * kSide + i] = std::pow(0.004F, static_cast<float>(i) / (kSide - 1));
  const std::unique_ptr<Device> device = make_cpu_device();
  device->reserve(1 << 20);
  for (const DType dtype : {DType::f32, DType::f16}) {
    for (const bool gram : {false, true}) {
      const Tensor x = device->allocate(dtype, kSide, kSide);
      device->write_floats(x, diagonal);
      const std::vector<float> result = device->read_floats(orthogonalize(*device, x, {.gram = gram}));
      for (int64_t i = 0; i < kSide; ++i) EXPECT_NEAR(result[i * kSide + i], 1, 0.16) << i;
    }
  }
}

TEST(Muon, TheCapOnScratchChangesNoBit) {
  MuonRig together({.narrow_iteration = true});
  MuonRig apart({.narrow_iteration = true, .most_stacked = 2 * 16 * 32});
  for (MuonRig* rig : {&together, &apart}) {
    rig->draw_gradients(1);
    rig->step();
  }
  EXPECT_EQ(apart.state(), together.state());
  EXPECT_LT(apart.device->arena().peak(), together.device->arena().peak());
}

TEST(Muon, WritesTheFormsThatACastWould) {
  MuonRig rig({.narrow_iteration = true});
  rig.draw_gradients(1);
  rig.step();
  const auto forms = [&] {
    std::vector<std::vector<float>> all;
    for (const Parameter& parameter : rig.parameters.all()) {
      const CastOut out = parameter.compute.target();
      for (const Tensor& form : {out.wide, out.rows, out.columns}) {
        if (form) all.push_back(rig.device->read_floats(form));
      }
    }
    for (const ScaleSlot& slot : rig.device->fetch<ScaleSlot>(rig.scales.slots())) all.push_back({slot.amax});
    return all;
  };
  const auto written = forms();
  rig.parameters.refresh(*rig.device, false);
  EXPECT_EQ(written, forms());
}

TEST(Muon, ASkippedStepOnlyClearsTheGradients) {
  MuonRig rig({.narrow_iteration = true});
  rig.draw_gradients(1);
  rig.step();
  const auto before = rig.state();
  rig.draw_gradients(2, INFINITY);
  rig.step();
  EXPECT_EQ(rig.state(), before);
  for (const Parameter& parameter : rig.parameters.all())
    EXPECT_THAT(rig.device->read_floats(parameter.grad), testing::Each(0.0F));
}

TEST(Muon, WithNoGradientAWeightOnlyDecays) {
  MuonRig rig({.narrow_iteration = true});
  std::vector<float> expected = rig.state().front();
  for (float& value : expected) value *= 1 - kPeak * kRate * kDecay;
  rig.step();
  EXPECT_THAT(rig.state().front(), testing::Pointwise(testing::FloatNear(1e-7F), expected));
}

}  // namespace
}  // namespace quaver::test
