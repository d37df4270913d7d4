#include "distributed/stand_in.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <map>
#include <thread>

#include "core/convert.h"
#include "core/random.h"
#include "distributed/connections.h"
#include "kernels/math/copies.h"
#ifdef QUAVER_HAS_CUDA
#include "kernels/cuda/cuda_device.h"
#include "kernels/cuda/links/paced_copies.h"
#endif

namespace quaver {
namespace {

constexpr int64_t kNoiseValues = 1 << 14;

// What ranks send each other directly are Muon's directions, whose iteration diverges on a matrix with a norm
// above 1. This size keeps 2^30 values below that.
std::vector<std::byte> noise_of(DType dtype) {
  std::vector<float> values(kNoiseValues);
  for (int64_t i = 0; i < kNoiseValues; ++i) values[i] = random_normal(0, 0, i) * 0x1p-16F;
  std::vector<std::byte> bytes(kNoiseValues * size_of(dtype));
  encode(values, dtype, bytes.data());
  return bytes;
}

// What stands for NCCL's buffers: noise of each type, and a sink for the bytes that leave.
struct StandInMemory {
  // Larger than a GPU's cache, so that what is written there costs bandwidth.
  static constexpr int64_t kSinkBytes = 128 << 20;

  std::shared_ptr<std::byte> block;
  std::map<DType, Tensor> noise;

  StandInMemory(Device& device, int64_t reserved_bytes) {
    constexpr std::array kTypes = {DType::f32, DType::bf16, DType::f16};
    constexpr int64_t kRoom = kNoiseValues * sizeof(float);
    block = allocate_outside_arena(device, std::max(reserved_bytes, kSinkBytes + kRoom * std::ssize(kTypes)));
    for (const DType dtype : kTypes) {
      const std::vector<std::byte> bytes = noise_of(dtype);
      const Tensor tensor{block.get() + kSinkBytes + kRoom * std::ssize(noise), DType::u8, 1,
                          std::ssize(bytes), std::ssize(bytes)};
      device.upload(tensor, bytes.data());
      noise[dtype] = tensor;
    }
    device.synchronize();
  }
};

// The memory traffic of one op's calls.
class CopyPlan {
 public:
  CopyPlan(const StandInMemory& memory, const World& group, const std::vector<Collective>& calls)
      : memory_(memory), rank_(group.rank()), ranks_(group.size()) {
    for (const Collective& call : calls) add(call);
    std::erase_if(copies_, [](const Copies& one) { return one.bytes == 0 || one.count == 0; });
  }

  const std::vector<Copies>& copies() const { return copies_; }

 private:
  void add(const Collective& call) {
    using enum Collective::Kind;
    const Tensor& tensor = call.tensor;
    const int64_t piece = tensor.bytes() / ranks_;
    const std::byte* own = tensor.data + rank_ * piece;
    switch (call.kind) {
      case all_reduce: drain(tensor); return drain(tensor);
      case reduce:
      case reduce_scatter:
      case send: return drain(tensor);
      case broadcast: return call.rank == rank_ ? drain(tensor) : fill(tensor);
      case receive: return fill(tensor);
      case all_gather:
        if (call.source) return repeat(call.source.data, piece, tensor.data, ranks_);
        repeat(own, piece, tensor.data, rank_);
        return repeat(own, piece, tensor.data + (rank_ + 1) * piece, ranks_ - rank_ - 1);
      case all_to_all: return repeat(own, piece, call.received.data, ranks_);
    }
  }

  void repeat(const std::byte* from, int64_t bytes, std::byte* to, int64_t count) {
    copies_.push_back({.from = from, .to = to, .bytes = bytes, .count = count, .to_step = bytes});
  }

  void drain(const Tensor& tensor) {
    constexpr int64_t kSink = StandInMemory::kSinkBytes;
    const int64_t whole = tensor.bytes() / kSink;
    std::byte* sink = memory_.block.get();
    copies_.push_back({.from = tensor.data, .to = sink, .bytes = kSink, .count = whole, .from_step = kSink});
    repeat(tensor.data + whole * kSink, tensor.bytes() % kSink, sink, 1);
  }

  void fill(const Tensor& tensor) {
    // Plain bytes are structs, for which noise would not do.
    if (!memory_.noise.contains(tensor.dtype)) return drain(tensor);
    const Tensor& noise = memory_.noise.at(tensor.dtype);
    const int64_t whole = tensor.bytes() / noise.bytes();
    repeat(noise.data, noise.bytes(), tensor.data, whole);
    repeat(noise.data, tensor.bytes() % noise.bytes(), tensor.data + whole * noise.bytes(), 1);
  }

  const StandInMemory& memory_;
  int rank_;
  int ranks_;
  std::vector<Copies> copies_;
};

void copy_on_cpu(const std::vector<Copies>& all, double seconds) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  for (const Copies& copies : all) {
    for (int64_t i = 0; i < copies.count; ++i)
      std::memcpy(copies.to + i * copies.to_step, copies.from + i * copies.from_step, copies.bytes);
  }
  std::this_thread::sleep_until(end);
}

class StandIn final : public Communicator {
 public:
  StandIn(const World& group, Device& device, const LinkModel& links, std::shared_ptr<StandInMemory> memory)
      : Communicator(group), device_(device), links_(links), memory_(std::move(memory)) {}

 private:
  void carry(const Collectives& op) override {
    const CopyPlan plan(*memory_, world(), op.calls);
    const LinkUse use = link_use(links_, world(), op.calls);
    if (device_.options().cpu) return copy_on_cpu(plan.copies(), use.seconds);
#ifdef QUAVER_HAS_CUDA
    cuda::copy_at_pace(cuda::stream_of(device_), plan.copies(), use.sms, use.seconds);
#endif
  }

  Device& device_;
  LinkModel links_;
  std::shared_ptr<StandInMemory> memory_;
};

}  // namespace

Connect connect_stand_ins(const LinkModel& links, int64_t reserved_bytes) {
  return [=, shared = std::make_shared<std::weak_ptr<StandInMemory>>()](const World& group, Device& device) {
    std::shared_ptr<StandInMemory> memory = shared->lock();
    if (!memory) *shared = memory = std::make_shared<StandInMemory>(device, reserved_bytes);
    return std::make_unique<StandIn>(group, device, links, std::move(memory));
  };
}

}  // namespace quaver
