#include <gmock/gmock.h>

#include "core/error.h"
#include "kernels/devices/devices.h"
#include "optim/optimizer.h"

namespace quaver::test {
namespace {

using testing::ElementsAre;

// Notes what each call is given.
class NotingRule final : public UpdateRule {
 public:
  explicit NotingRule(Needs needs = {}) : needs_(needs) {}

  Needs needs() const override { return needs_; }
  void allocate(Device& device, std::span<Trained> parameters) override {
    for (Trained& trained : parameters) {
      const Tensor& master = trained.parameter->master;
      trained.state = {{"memory", device.zeros(DType::bf16, master.rows, master.cols)}};
    }
  }
  void apply(Device& /*device*/, std::span<const Trained> parameters,
             const Tensor& /*state*/) const override {
    std::string& call = calls.emplace_back();
    for (const Trained& trained : parameters) {
      call += fmt::format("{} {} {}{}; ", trained.parameter->name, trained.rate, trained.weight_decay,
                          trained.gradient.meta().fields().amax ? " amax" : "");
    }
  }

  mutable std::vector<std::string> calls;

 private:
  Needs needs_;
};

class UpdateGroups : public testing::Test {
 protected:
  UpdateGroups() {
    for (const auto& [name, role] : {std::pair{"table", Role::table},
                                     {"first", Role::matrix},
                                     {"frozen", Role::matrix},
                                     {"head", Role::head},
                                     {"second", Role::matrix}}) {
      parameters.declare({name, {{name, 16}}, 16, role});
    }
    parameters.declare({"bias", {{"bias", 16}}, 1, Role::vector});
    parameters.allocate(*device, {.scaled_matrices = true}, scales, true);
  }

  std::unique_ptr<Device> device = make_dry_device();
  ParameterStore parameters{{"frozen"}};
  ScaleTable scales{{}};
};

TEST_F(UpdateGroups, EachRuleGetsItsRolesInOneCallWithTheRateOfTheFirstGroupThatTakesThem) {
  const auto matrices = std::make_shared<NotingRule>(Needs{.gradient_amax = true});
  const auto others = std::make_shared<NotingRule>();
  const Optimizer optimizer(*device, StepSettings{},
                            {{matrices, {Role::matrix}, 4, 0.5F},
                             {others, {Role::table, Role::matrix}, 2},
                             {others, {Role::head, Role::vector}}},
                            parameters, scales);
  optimizer.step(*device, device->place(MicroBatchState{}));
  EXPECT_THAT(matrices->calls, ElementsAre("first 4 0.5 amax; second 4 0.5 amax; "));
  EXPECT_THAT(others->calls, ElementsAre("table 2 0; head 1 0; bias 1 0; "));
  EXPECT_EQ(optimizer.gradient_amaxes().size(), 2);

  std::vector<std::string> names;
  for (const Trained& trained : optimizer.trained()) {
    names.push_back(trained.parameter->name);
    EXPECT_EQ(trained.state_bytes(), 2 * trained.parameter->element_count());
  }
  EXPECT_THAT(names, ElementsAre("table", "first", "head", "second", "bias"));
}

TEST_F(UpdateGroups, ATrainedParameterThatNoneTakesIsNamed) {
  const std::vector<UpdateGroup> groups = {
      {std::make_shared<NotingRule>(), {Role::matrix, Role::table, Role::vector}}};
  EXPECT_THAT([&] { Optimizer(*device, StepSettings{}, groups, parameters, scales); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("takes head")));
}

}  // namespace
}  // namespace quaver::test
