#include <gmock/gmock.h>

#include "core/error.h"
#include "kernels/devices/devices.h"
#include "params/store.h"

namespace quaver::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;

// Two units of a matrix and a vector each, and a table that belongs to neither.
class Units : public testing::Test {
 protected:
  Units() {
    parameters.allocate(*device, {}, scales, true);
    for (const Parameter& parameter : parameters.all())
      parameters.hooks().add(parameter, [this](const Parameter& ready) { calls.push_back(ready.name); });
  }

  Parameter& declare(const std::string& name, Role role, Unit* unit) {
    return parameters.declare({.name = name,
                               .parts = {{name, 16}},
                               .cols = role == Role::vector ? 1 : 16,
                               .role = role,
                               .unit = unit});
  }
  static void write(const Parameter& parameter) {
    parameter.add_gradient([](const Tensor&) {});
  }

  std::unique_ptr<Device> device = make_dry_device();
  ParameterStore parameters;
  ScaleTable scales{{}};
  Unit& first = parameters.add_unit();
  Unit& second = parameters.add_unit();
  Parameter& table = declare("table", Role::table, nullptr);
  Parameter& a = declare("a", Role::matrix, &first);
  Parameter& a_bias = declare("a bias", Role::vector, &first);
  Parameter& b = declare("b", Role::matrix, &second);
  std::vector<std::string> calls;
};

TEST_F(Units, InterleavedWritesAreReadyOnlyWhenTheirUnitSaysSo) {
  parameters.hooks().announce([&] {
    for (const Parameter* parameter : {&a, &b, &a, &b}) write(*parameter);
    EXPECT_THAT(calls, IsEmpty());
    first.ready();
    EXPECT_THAT(calls, ElementsAre("a bias", "a"));
    write(b);
    b.gradient_ready();
    second.ready();
    write(table);
  });
  EXPECT_THAT(calls, ElementsAre("a bias", "a", "b", "table"));
}

TEST_F(Units, APassThatIsNotAnnouncedRunsNoHookAndMayWriteAgain) {
  parameters.hooks().announce([] {});
  calls.clear();
  first.ready();
  write(a);
  EXPECT_THAT(calls, IsEmpty());
}

TEST_F(Units, AWriteAfterReadyIsAFault) {
  const auto pass = [&] {
    first.ready();
    write(a);
  };
  EXPECT_THAT([&] { parameters.hooks().announce(pass); },
              ThrowsMessage<Error>(HasSubstr("after it was ready")));
}

TEST_F(Units, AGemmReadsAMatrixOnlyWhileItsUnitIsAcquired) {
  const auto refused = ThrowsMessage<Error>(HasSubstr("not acquired"));
  {
    const Acquired held(first);
    EXPECT_NO_THROW(a.by_rows(false));
    EXPECT_THAT([&] { b.by_columns(false); }, refused);
  }
  EXPECT_THAT([&] { a.by_rows(false); }, refused);
  EXPECT_NO_THROW(table.by_rows(false));
}

}  // namespace
}  // namespace quaver::test
