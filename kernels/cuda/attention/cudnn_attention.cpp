#include "kernels/cuda/attention/cudnn_attention.h"

#include <cudnn_frontend.h>

#include <algorithm>

#include "core/error.h"
#include "core/log.h"
#include "core/units.h"
#include "kernels/choice/choice.h"
#include "kernels/cuda/ops.h"

namespace quaver::cuda {
namespace {

namespace fe = cudnn_frontend;
using GraphTensor = std::shared_ptr<fe::graph::Tensor_attributes>;

// The graph's names for its tensors.
enum Uid : int64_t {
  kQ = 1,
  kK,
  kV,
  kOut,
  kStats,
  kBias,
  kSeed,
  kOffset,
  kQueryLengths,
  kKeyLengths,
  kDout,
  kDq,
  kDk,
  kDv,
  kDbias
};

void check_graph(fe::error_t status, const char* what) {
  if (status.is_bad()) throw Error("cuDNN failed in {}: {}", what, status.get_message());
}

// The library skips what a window hides only in the plain causal case. Any other becomes a mask of biases.
bool has_native_window(const AttentionInputs& in) {
  return in.window > 0 && in.causal && !in.segments && !in.hidden_keys && !in.key_lengths &&
         !in.dropout.active() && in.keys() % 128 == 0;
}

bool has_mask(const AttentionInputs& in) {
  return in.segments || in.hidden_keys || (in.window > 0 && !has_native_window(in));
}

// Older libraries need lengths for a ragged last tile of keys. The frontend would supply its own, but
// from host memory that is gone by the time a recorded graph runs.
bool needs_lengths(const AttentionInputs& in) {
  return in.key_lengths || (in.keys() % 128 != 0 && cudnnGetVersion() <= 91500);
}

std::vector<int64_t> signature_of(const AttentionGrad& op) {
  const AttentionInputs& in = op.in;
  std::vector<int64_t> signature = {
      static_cast<int>(in.q.dtype), in.batch,         in.heads, bits_of(in.scale), in.causal, has_mask(in),
      bits_of(in.dropout.rate),     op.deterministic, in.window};
  for (const Tensor* x : {&in.q, &in.k, &in.v, &in.key_lengths, &in.bias, &op.out, &op.dout, &op.dq, &op.dk,
                          &op.dv, &op.dbias}) {
    signature.insert(signature.end(), {x->rows, x->cols, x->stride});
  }
  return signature;
}

// Describes a pass to the frontend. A forward pass is an AttentionGrad with no dout.
class GraphBuilder {
 public:
  GraphBuilder(fe::graph::Graph& graph, const AttentionGrad& op) : graph_(graph), op_(op), in_(op.in) {
    graph.set_io_data_type(in_.q.dtype == DType::bf16 ? fe::DataType_t::BFLOAT16 : fe::DataType_t::HALF)
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
  }

  void forward() {
    auto attributes = settings<fe::graph::SDPA_attributes>();
    attributes.set_generate_stats(true);
    const auto [out, stats] = graph_.sdpa(input(kQ, in_.q), input(kK, in_.k), input(kV, in_.v), attributes);
    as_heads(out, kOut, op_.out)->set_output(true);
    as_stats(stats)->set_output(true);
  }

  void backward() {
    auto attributes = settings<fe::graph::SDPA_backward_attributes>();
    attributes.set_deterministic_algorithm(op_.deterministic);
    if (op_.dbias) attributes.set_dbias(bias(kDbias));
    const auto [dq, dk, dv] =
        graph_.sdpa_backward(input(kQ, in_.q), input(kK, in_.k), input(kV, in_.v), input(kOut, op_.out),
                             input(kDout, op_.dout), as_stats(fresh()), attributes);
    as_heads(dq, kDq, op_.dq)->set_output(true);
    as_heads(dk, kDk, op_.dk)->set_output(true);
    as_heads(dv, kDv, op_.dv)->set_output(true);
  }

 private:
  template <typename Attributes>
  Attributes settings() {
    Attributes attributes;
    attributes.set_attn_scale(in_.scale).set_causal_mask(in_.causal);
    if (has_native_window(in_)) attributes.set_sliding_window_length(static_cast<int>(in_.window));
    if (in_.bias || has_mask(in_)) attributes.set_bias(bias(kBias));
    if (needs_lengths(in_)) {
      attributes.set_padding_mask(true)
          .set_seq_len_q(list(kQueryLengths, in_.batch, fe::DataType_t::INT32))
          .set_seq_len_kv(list(kKeyLengths, in_.batch, fe::DataType_t::INT32));
    }
    if (in_.dropout.active()) {
      attributes.set_dropout(in_.dropout.rate, list(kSeed, 1, fe::DataType_t::INT64),
                             list(kOffset, 1, fe::DataType_t::INT64));
    }
    return attributes;
  }

  GraphTensor fresh() { return graph_.tensor(fe::graph::Tensor_attributes()); }

  static GraphTensor dense(GraphTensor tensor, Uid uid, int64_t a, int64_t b, int64_t c, int64_t d) {
    tensor->set_uid(uid).set_dim({a, b, c, d}).set_stride({b * c * d, c * d, d, 1});
    return tensor;
  }

  GraphTensor as_heads(GraphTensor tensor, Uid uid, const Tensor& x) const {
    const int64_t length = x.rows / in_.batch;
    const int64_t width = in_.head_dim();
    tensor->set_uid(uid)
        .set_dim({in_.batch, x.cols / width, length, width})
        .set_stride({length * x.stride, width, x.stride, 1});
    return tensor;
  }

  GraphTensor as_stats(GraphTensor tensor) const {
    tensor->set_data_type(fe::DataType_t::FLOAT);
    return dense(std::move(tensor), kStats, in_.batch, in_.heads, in_.queries(), 1);
  }

  GraphTensor input(Uid uid, const Tensor& x) { return as_heads(fresh(), uid, x); }

  GraphTensor bias(Uid uid) {
    return dense(fresh(), uid, in_.bias ? 1 : in_.batch, in_.bias ? in_.heads : 1, in_.queries(), in_.keys());
  }

  GraphTensor list(Uid uid, int64_t count, fe::DataType_t type) {
    GraphTensor tensor = dense(fresh(), uid, count, 1, 1, 1);
    tensor->set_data_type(type);
    return tensor;
  }

  fe::graph::Graph& graph_;
  const AttentionGrad& op_;
  const AttentionInputs& in_;
};

CudnnExtras take_extras(Tensor& scratch, const AttentionInputs& in) {
  CudnnExtras extras;
  if (in.dropout.active())
    extras.seed_and_offset = take(scratch, DType::u8, 2, sizeof(int64_t)).as<int64_t>();
  if (needs_lengths(in)) {
    extras.query_lengths = take(scratch, DType::i32, 1, in.batch).as<int32_t>();
    extras.key_lengths = take(scratch, DType::i32, 1, in.batch).as<int32_t>();
  }
  if (in.bias) extras.bias = take(scratch, in.q.dtype, in.heads * in.queries(), in.keys());
  if (has_mask(in)) extras.mask_bias = take(scratch, in.q.dtype, in.q.rows, in.keys());
  return extras;
}

}  // namespace

struct CudnnAttention::Plan {
  fe::graph::Graph graph;
  int64_t workspace_bytes = 0;
};

CudnnAttention::CudnnAttention(cudaStream_t stream) : stream_(stream) {}
CudnnAttention::~CudnnAttention() = default;

bool CudnnAttention::run(const Launch& launch, const Attention& op) {
  const AttentionGrad pass{.in = op.in, .out = op.out.wide, .stats = op.stats};
  Plan* plan = plan_for(pass);
  if (plan == nullptr) return false;
  execute(launch, pass, *plan);
  if (op.in.hidden_keys || op.in.key_lengths) clear_blind_queries(launch, op.in, op.stats, op.out.wide);
  return true;
}

bool CudnnAttention::run(const Launch& launch, const AttentionGrad& op) {
  Plan* plan = refused_inputs_.contains(signature_of({.in = op.in})) ? nullptr : plan_for(op);
  if (plan == nullptr) return false;
  if (op.in.key_lengths) {
    clear_blind_queries(launch, op.in, op.stats, op.out);  // the forward pass may have been another kernel's
    // The library does not promise to write the gradients of hidden keys.
    for (const Tensor& x : {op.dk, op.dv}) {
      const int64_t width = size_of(x.dtype);
      check(cudaMemset2DAsync(x.data, x.stride * width, 0, x.cols * width, x.rows, launch.stream),
            "cudaMemset2DAsync");
    }
  }
  execute(launch, op, *plan);
  return true;
}

CudnnAttention::Plan* CudnnAttention::plan_for(const AttentionGrad& op) {
  if (!handle_) {
    cudnnHandle_t handle = nullptr;
    if (const cudnnStatus_t status = cudnnCreate(&handle))
      throw Error("cuDNN failed to start: {}", cudnnGetErrorString(status));
    handle_ = {handle, cudnnDestroy};
    cudnnSetStream(handle, stream_);
  }
  const std::vector<int64_t> signature = signature_of(op);
  if (const auto known = plans_.find(signature); known != plans_.end()) return known->second.get();
  auto plan = std::make_unique<Plan>();
  GraphBuilder builder(plan->graph, op);
  op.dout ? builder.backward() : builder.forward();
  if (fe::error_t status = plan->graph.build(handle_.get(), {fe::HeurMode_t::A}); status.is_bad()) {
    const std::string label = op.dout ? op.label() : Attention{op.in}.label();
    if (op.dout && op.in.dropout.active()) {
      throw InputError(
          "cuDNN refuses {} ({}), and no other kernel draws the dropout of its forward pass: use "
          "model.attention_dropout=0",
          label, status.get_message());
    }
    log::warn("cuDNN refuses {} ({}), so the slower {} runs it", label, status.get_message(),
              name_of(attention_without_cudnn(op.in)));
    if (!op.dout) refused_inputs_.insert(signature_of({.in = op.in}));
    plan.reset();
  } else {
    check_graph(plan->graph.get_workspace_size(plan->workspace_bytes), "sizing attention");
  }
  return (plans_[signature] = std::move(plan)).get();
}

void CudnnAttention::execute(const Launch& launch, const AttentionGrad& op, Plan& plan) {
  const AttentionInputs& in = op.in;
  Tensor scratch = launch.scratch;
  const CudnnExtras extras = take_extras(scratch, in);
  prepare_cudnn_extras(launch, in, extras);
  const Tensor dbias = op.dbias ? take(scratch, in.q.dtype, extras.bias.rows, extras.bias.cols) : Tensor{};
  std::unordered_map<int64_t, void*> pointers = {
      {kQ, in.q.data},
      {kK, in.k.data},
      {kV, in.v.data},
      {kOut, op.out.data},
      {kStats, op.stats.data},
      {kBias, in.bias ? extras.bias.data : extras.mask_bias.data},
      {kSeed, extras.seed_and_offset},
      {kOffset, extras.seed_and_offset != nullptr ? extras.seed_and_offset + 1 : nullptr},
      {kQueryLengths, extras.query_lengths},
      {kKeyLengths, extras.key_lengths},
      {kDout, op.dout.data},
      {kDq, op.dq.data},
      {kDk, op.dk.data},
      {kDv, op.dv.data},
      {kDbias, dbias.data}};
  std::erase_if(pointers, [](const auto& entry) { return entry.second == nullptr; });
  check_graph(plan.graph.execute(handle_.get(), pointers, workspace(scratch, plan.workspace_bytes)),
              "attention");
  if (dbias) add_diagonals(launch, dbias, op.dbias);
}

std::byte* CudnnAttention::workspace(const Tensor& scratch, int64_t bytes) {
  if (bytes <= scratch.bytes()) return scratch.data;
  auto spare = spare_workspaces_.lower_bound(bytes);
  if (spare != spare_workspaces_.end()) return spare->second.get();
  // Less than this is within the runtime's reserve.
  constexpr int64_t kNoticedBytes = 32 << 20;
  if (bytes > kNoticedBytes) {
    log::warn(
        "cuDNN's attention takes {} of memory that the plan does not count; if that is too much, lower "
        "train.micro_batch",
        format_bytes(bytes));
  }
  return spare_workspaces_.emplace(bytes, allocate(bytes)).first->second.get();
}

}  // namespace quaver::cuda
