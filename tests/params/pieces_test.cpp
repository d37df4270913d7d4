#include <gmock/gmock.h>

#include "kernels/devices/devices.h"
#include "params/store.h"

namespace quaver::test {
namespace {

// One of several ranks, for whatever needs only its place among them.
class PlaceAmong final : public Peers {
 public:
  PlaceAmong(int index, int count) : index_(index), count_(count) {}

  int index() const override { return index_; }
  int count() const override { return count_; }
  void sum(const Tensor& /*partial*/) const override { FAIL(); }
  void scatter_sum(const Tensor& /*partial*/) const override { FAIL(); }
  void gather(const Tensor& /*runs*/) const override { FAIL(); }
  void share_amax(const Tensor& /*slot*/) const override { FAIL(); }

 private:
  int index_, count_;
};

// Each part's first values, put together from the pieces that `ranks` ranks hold.
std::vector<std::vector<float>> assembled(const ParameterSpec& spec, int ranks) {
  std::vector<std::vector<float>> wholes;
  for (const Part& part : spec.parts) wholes.emplace_back(part.size * spec.cols);
  for (int rank = 0; rank < ranks; ++rank) {
    const std::unique_ptr<Device> cpu = make_cpu_device();
    cpu->reserve(1 << 16);
    const PlaceAmong peers(rank, ranks);
    ParameterStore store;
    const Parameter& parameter = store.declare(spec, ranks > 1 ? &peers : nullptr);
    store.allocate(*cpu, {}, ScaleTable({}), false);
    store.initialize(*cpu, 7);
    EXPECT_EQ(parameter.own_element_count() * ranks, parameter.element_count());
    for (std::size_t i = 0; i < wholes.size(); ++i) {
      const auto [first_row, rows, first_col, cols] = parameter.piece_of(parameter.parts[i]);
      const std::vector<float> own = cpu->read_floats(parameter.slice(parameter.master, parameter.parts[i]));
      for (int64_t at = 0; at < rows * cols; ++at)
        wholes[i].at((first_row + at / cols) * spec.cols + first_col + at % cols) += own.at(at);
    }
  }
  return wholes;
}

TEST(Pieces, OfEverySplitTileTheWholeParts) {
  const std::vector<Part> parts = {{"q", 12, 1}, {"k", 6, 1}, {"v", 6, 1}};
  for (const ParameterSpec& spec : std::vector<ParameterSpec>{
           {.name = "by rows", .parts = parts, .cols = 6, .splits_by = Axis::outputs, .multiple = 16},
           {.name = "uneven",
           .parts = {{"tokens", 17, 1}},
           .cols = 6,
           .splits_by = Axis::outputs,
           .multiple = 8},
           {.name = "by columns", .parts = parts, .cols = 6, .splits_by = Axis::inputs},
           {.name = "bias",
           .parts = parts,
           .role = Role::vector,
           .splits_by = Axis::outputs,
           .multiple = 16}}) {
    const std::vector<std::vector<float>> whole = assembled(spec, 1);
    EXPECT_THAT(whole, testing::Each(testing::Each(testing::Ne(0))));
    for (const int ranks : {2, 3}) EXPECT_EQ(assembled(spec, ranks), whole) << spec.name << " on " << ranks;
  }
}

}  // namespace
}  // namespace quaver::test
