#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "fp8/gradient_hooks.h"
#include "fp8/scale_table.h"
#include "fp8/scaling_tensor.h"

namespace quaver {

// A run of a parameter's rows, or of a vector's elements, with a name of its own: q within QKV. Its
// first values depend only on the seed, its name and their place in it.
struct Part {
  std::string name;
  int64_t size = 0;
  float deviation = 0;
  float mean = 0;
  int64_t first = 0;  // set by the store
};

struct Parameter;

// Moves what one rank keeps of a matrix to and from the others, at the moment that a GEMM needs it.
class WeightExchange {
 public:
  virtual ~WeightExchange() = default;
  virtual GemmInput read(const Parameter& matrix, Forms form) const = 0;
  // Where the pass in progress adds to its gradient.
  virtual Tensor gradient_term(const Parameter& matrix) = 0;
};

constexpr int kEveryRank = -1;

// Which rank keeps a parameter's master and updates it. The others have no master, and no gradient or
// compute forms either where an exchange stands in for them.
struct Home {
  int owner = kEveryRank;
  bool here = true;
  WeightExchange* gradient_exchange = nullptr;
  const WeightExchange* weight_exchange = nullptr;
};

// One buffer that the optimizer updates: a matrix [rows, cols], or a vector [1, cols]. If it is split, its
// sizes and those of its parts are of this rank's pieces.
struct Parameter {
  std::string name;
  std::vector<Part> parts;  // they may end before the buffer does; the padding stays zero
  int64_t rows = 0;
  int64_t cols = 0;
  bool is_vector = false;
  bool saved_whole = false;  // files hold one tensor called `name` instead of the parts
  bool trainable = true;
  bool gemm_only = false;  // no lookup reads it, so its gradient is dense
  bool scaled = false;     // set by the replacer

  Forms forms;                    // what its readers need, together
  bool stores_transpose = false;  // despite Precision::one_fp8_form
  std::optional<ScaleTable::Id> scale;
  Home home;
  Split split;
  bool partial_gradient = false;  // it is whole, but each of the peers computes only a term of its gradient

  Tensor master;    // what the optimizer updates
  Tensor grad;      // added to by backward; absent if it is not being trained
  Operand compute;  // what ops read, written once a step
  // On several ranks, a scaled parameter's gradient summed over them all. The payload is only where the
  // master is.
  ScalingTensor reduced;
  // Set by the store.
  GradientHooks* hooks = nullptr;
  Device* transposer = nullptr;  // if `compute` lacks the FP8 transpose, which each GEMM then has made for it

  // A GEMM's way to `compute` and `grad`, wherever they are kept. `add` adds to the tensor that it is given.
  GemmInput by_rows(bool fp8) const;
  GemmInput by_columns(bool fp8) const;
  void add_gradient(const std::function<void(const Tensor&)>& add) const;
  // What the optimizer reads.
  ScalingTensor final_gradient() const { return reduced ? reduced : grad; }

  // The tensors that files hold, which never include padding.
  std::vector<Part> named_tensors() const;
  std::vector<int64_t> shape_of(const Part& part) const;
  // The part's share of any tensor shaped like this parameter.
  Tensor slice(const Tensor& whole, const Part& part) const;
  int64_t element_count() const;

  // Where this rank's piece of a part starts in the whole part: which output, and which input.
  int64_t first_output(const Part& part) const { return split.index(Axis::outputs) * part.size; }
  int64_t first_input() const { return split.index(Axis::inputs) * cols; }
  // With the peers' pieces.
  int64_t whole_element_count() const { return element_count() * (split ? split.peers()->count() : 1); }
};

// The wide form or the gradient of a parameter that may not exist.
inline Tensor values_of(const Parameter* parameter) {
  return parameter != nullptr ? parameter->compute.wide() : Tensor{};
}
inline Tensor grad_of(const Parameter* parameter) {
  return parameter != nullptr ? parameter->grad : Tensor{};
}

struct Precision {
  DType activations = DType::bf16;
  DType parameters = DType::f32;
  // Lets the replacer scale matrices. They get an FP16 master, and beside BF16 activations a BF16 sum over
  // the micro-batches. All other gradients are FP32.
  bool scaled_matrices = false;
  // A scaled matrix keeps one E4M3 weight for its GEMMs, and not its transpose as well.
  bool one_fp8_form = false;
};

// All parameters of a model. Layers declare theirs, and then one call allocates them.
class ParameterStore {
 public:
  // `frozen` holds shell patterns for the names that are not trained.
  explicit ParameterStore(std::vector<std::string> frozen = {}) : frozen_(std::move(frozen)) {}

  // The references stay valid. The parts' total size is padded to a multiple of `multiple`. The sizes are
  // those of the whole parameter, and `split` divides them.
  Parameter& add_matrix(const std::string& name, std::vector<Part> parts, int64_t cols, int64_t multiple = 1,
                        Split split = {});
  Parameter& add_vector(const std::string& name, std::vector<Part> parts, int64_t multiple = 1,
                        Split split = {});

  // Throws InputError for a pattern that matches nothing.
  void allocate(Device& device, Precision precision, const ScaleTable& scales, bool with_gradients);
  void initialize(Device& device, uint64_t seed) const;
  // Rewrites every compute form from its master. Call it after changing masters by hand.
  void refresh(Device& device, bool measure_scales);

  std::deque<Parameter>& all() { return parameters_; }
  const std::deque<Parameter>& all() const { return parameters_; }
  const Precision& precision() const { return precision_; }
  GradientHooks& hooks() const { return *hooks_; }

  // The FP32 gradients of the ordinary parameters that this rank updates, in one dense row with zeros between
  // them. It may be absent.
  Tensor own_gradients() const;
  int64_t gradient_bytes() const;
  DType gradient_type(bool scaled) const;
  void clear_gradients(Device& device) const;
  int64_t element_count() const;  // of the whole model

  // Room for forms of a parameter whose master is on another rank.
  Operand blank_compute(Device& device, const Parameter& parameter, Forms forms,
                        const ScaleTable& scales) const;

 private:
  Parameter& add(const std::string& name, std::vector<Part> parts, int64_t multiple, Split split);
  bool is_frozen(const std::string& name) const;
  Tensor allocate_gradients(Device& device, bool scaled);

  std::vector<std::string> frozen_;
  Precision precision_;
  std::deque<Parameter> parameters_;
  Tensor gradients_;
  Tensor scaled_gradients_;
  std::unique_ptr<GradientHooks> hooks_ = std::make_unique<GradientHooks>();
};

// The key of a named tensor's random numbers.
uint64_t key_for(uint64_t seed, std::string_view name);

}  // namespace quaver
