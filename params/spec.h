#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "fp8/scale_table.h"

namespace quaver {

class Unit;

// A run of a parameter's rows, or of a vector's elements, with a name of its own: q within QKV. Its
// first values depend only on the seed, its name and their place in it.
struct Part {
  std::string name;
  int64_t size = 0;
  float deviation = 0;
  float mean = 0;
  int64_t first = 0;  // set by the store
};

// What a parameter is for. That decides its update rule, and how narrow its state may be.
enum class Role : uint8_t {
  matrix,   // the weight of a linear layer within the model
  table,    // read by lookups, and by a head that is tied to it
  head,     // the weight of the last projection, if it has one of its own
  adapter,  // either matrix of a LoRA pair
  vector,   // a bias, or a norm's weight
};

// What of a weight [outputs, inputs] may be cut. Of a bias, only the outputs can be.
enum class Axis : uint8_t { none, outputs, inputs };

// What a layer declares of one buffer: a matrix whose parts lie one below the other, or a vector whose parts
// lie end to end. It is the same on every rank, so all sizes are those of the whole tensor.
struct ParameterSpec {
  std::string name;
  std::vector<Part> parts;
  int64_t cols = 1;  // 1 for a vector, which files count as a column
  Role role = Role::matrix;
  Axis splits_by = Axis::none;    // where tensor parallelism may cut it
  bool partial_gradient = false;  // it stays whole in a split layer, whose ranks each compute one term
  int64_t multiple = 1;           // the buffer is padded with zeros to a multiple of so many outputs
  bool saved_whole = false;       // files hold one tensor called `name` instead of the parts
  bool trainable = true;          // cleared by the store for what is frozen
  Unit* unit = nullptr;

  // Each reader adds what it needs.
  Forms forms;
  bool stores_transpose = false;  // despite Precision::one_fp8_form
  std::optional<ScaleTable::Id> scale;

  bool is_vector() const { return role == Role::vector; }
  // Whether it is one linear layer's own weight. No lookup reads it then, so its gradient is dense.
  bool gemm_only() const { return role == Role::matrix || role == Role::head; }
  // These leave out the padding.
  int64_t outputs() const { return parts.back().first + parts.back().size; }
  int64_t element_count() const { return outputs() * cols; }

  // The tensors that files hold.
  std::vector<Part> named_tensors() const;
  std::vector<int64_t> shape_of(const Part& part) const;
};

// The key of a named tensor's random numbers.
uint64_t key_for(uint64_t seed, std::string_view name);

}  // namespace quaver
