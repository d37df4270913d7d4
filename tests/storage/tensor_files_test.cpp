#include "engine/storage/tensor_files.h"

#include <gmock/gmock.h>

#include "tests/support/support.h"

namespace quaver::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

struct Written {
  std::string name;
  std::vector<int64_t> shape;
  std::vector<float> values;
  DType dtype = DType::f32;
};

// The tensor "w" of a checkpoint in which each of `pieces` has a rank and a file of its own.
StoredTensor joined(const std::vector<Written>& pieces) {
  const TempFolder folder;
  Checkpoint checkpoint{folder.path()};
  for (const auto& [name, shape, values, dtype] : pieces) {
    checkpoint.files.push_back("model-" + std::to_string(checkpoint.files.size()) + ".safetensors");
    write_safetensors(folder.path() / checkpoint.files.back(),
                      {{name, dtype, shape, std::as_bytes(std::span(values))}});
  }
  return TensorFiles(checkpoint, "model.safetensors").tensor("w");
}

TEST(TensorFiles, AnyBlockIsReadFromPiecesInAnyOrder) {
  const StoredTensor by_rows = joined({{"w@2,0", {1, 3}, {7, 8, 9}}, {"w@0,0", {2, 3}, {1, 2, 3, 4, 5, 6}}});
  const StoredTensor by_cols = joined({{"w@0,0", {3, 2}, {1, 2, 4, 5, 7, 8}}, {"w@0,2", {3, 1}, {3, 6, 9}}});
  for (const StoredTensor& matrix : {by_rows, by_cols}) {
    EXPECT_THAT(matrix.shape, ElementsAre(3, 3));
    EXPECT_THAT(matrix.read_floats({0, 3, 0, 3}), ElementsAre(1, 2, 3, 4, 5, 6, 7, 8, 9));
    EXPECT_THAT(matrix.read_floats({1, 2, 1, 2}), ElementsAre(5, 6, 8, 9));
    EXPECT_THAT(matrix.read_floats({0, 2, 0, 1}), ElementsAre(1, 4));
  }
  const StoredTensor vector = joined({{"w@0,0", {2}, {1, 2}}, {"w@2,0", {2}, {3, 4}}});
  EXPECT_THAT(vector.shape, ElementsAre(4));
  EXPECT_THAT(vector.read_floats({1, 2}), ElementsAre(2, 3));
}

TEST(TensorFiles, PiecesThatDoNotTileAreRefused) {
  const Written first{"w@0,0", {2, 1}, {1, 2}};
  for (const Written& second : std::vector<Written>{{"w@1,0", {1, 1}, {3}},
                                                    {"w@3,0", {1, 1}, {3}},
                                                    {"w@2,0", {1, 2}, {3, 4}},
                                                    {"w@0,1", {1, 1}, {3}},
                                                    {"w@2,0", {1}, {3}},
                                                    {"w@2,0", {1, 1}, {3}, DType::i32},
                                                    {"w@9223372036854775807,0", {1, 1}, {3}},
                                                    {"w", {2, 1}, {1, 2}}}) {
    EXPECT_THAT(input_error_of([&] {
                  joined({first, second});
                }),
                HasSubstr("does not fit the tensor's other pieces"))
        << second.name;
  }
  EXPECT_THAT(input_error_of([] {
                joined({{"w@1,0", {1}, {3}}});
              }),
              HasSubstr("model-0.safetensors: w@1,0 does not fit"));
  for (const char* name : {"w@", "w@-1,0", "w@1", "w@01,0", "w@1,0x", "w@99999999999999999999,0"})
    EXPECT_THAT(input_error_of([&] { joined({{name, {1}, {3}}}); }), HasSubstr("must end in @ROW,COLUMN"));
}

}  // namespace
}  // namespace quaver::test
