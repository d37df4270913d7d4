#include "kernels/device.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <map>
#include <utility>

#include "core/convert.h"
#include "core/error.h"
#include "core/units.h"
#include "kernels/choice/choice.h"

namespace quaver {
namespace {

template <typename... Kinds>
bool is_one_of(const Op& op) {
  return (std::holds_alternative<Kinds>(op) || ...);
}

}  // namespace

Device::Device(const DeviceOptions& options) : options_(options) {
  if (options.portable) options_.card = options.card.portable();
}

void Device::reserve(int64_t bytes) {
  if (arena_) throw Error("the device's arena exists already");
  memory_ = acquire(bytes);
  arena_ = std::make_unique<Arena>(memory_.get(), bytes);
}

Tensor Device::zeros(DType dtype, int64_t rows, int64_t cols) {
  Tensor tensor = allocate(dtype, rows, cols);
  run(Zero{tensor});
  return tensor;
}

void Device::run(const Op& op) {
  if (!aside_) return queue(op);
  // The others need scratch, or share a library's workspace with the main queue.
  if (!is_one_of<Collectives, Zero, Recast, ChangeMeta, Pack, AddPackets>(op)) {
    throw Error("{} cannot run on the side queue",
                std::visit([](const auto& concrete) { return concrete.label(); }, op));
  }
  queue(side_ops_.emplace_back(op));
}

void Device::aside(const std::function<void()>& work) {
  run(Fork{});
  forked_ = aside_ = true;
  try {
    work();
  } catch (...) {
    aside_ = false;
    throw;
  }
  aside_ = false;
}

void Device::rejoin() {
  if (!forked_) return;
  run(Join{});
  forked_ = false;
  side_ops_.clear();
}

void Device::queue(const Op& op) {
  const Cost cost = std::visit([](const auto& concrete) { return concrete.check(); }, op);
  const int64_t more = check_on_card(op, options_.target());
  const int64_t bytes = more > 0 ? round_up(cost.scratch, Arena::kAlignment) + more : cost.scratch;
  const Tensor scratch = bytes > 0 ? allocate(DType::u8, 1, bytes) : Tensor{};
  const auto label = [&] { return std::visit([](const auto& concrete) { return concrete.label(); }, op); };
  if (slow_paths_) {
    const Choice choice = choose_any(op, options_.target());
    if (!choice.because.empty())
      note_slow_path({label(), std::string(name_of(choice.kernel)), choice.because});
  }
  if (!timed_) return launch(op, scratch);
  Timestamp start = timestamp();
  launch(op, scratch);
  timed_->push_back({{.label = label(), .cost = cost}, std::move(start), timestamp()});
}

std::vector<SlowPath> Device::slow_paths(const std::function<void()>& work) {
  slow_paths_ = std::make_unique<std::vector<SlowPath>>();
  work();
  return std::move(*std::exchange(slow_paths_, nullptr));
}

void Device::note_slow_path(const SlowPath& path) {
  if (slow_paths_ && std::count(slow_paths_->begin(), slow_paths_->end(), path) == 0)
    slow_paths_->push_back(path);
}

std::shared_ptr<std::byte> Device::host_buffer(int64_t bytes) {
  void* memory = std::aligned_alloc(Arena::kAlignment, round_up(bytes, Arena::kAlignment));
  if (memory == nullptr) throw Error("cannot allocate {} of host memory", format_bytes(bytes));
  return {static_cast<std::byte*>(memory), [](std::byte* pointer) { std::free(pointer); }};
}

std::vector<OpProfile> Device::profile(const std::function<void()>& work) {
  timed_ = std::make_unique<std::vector<TimedOp>>();
  work();
  synchronize();
  const auto timed = std::move(timed_);
  std::map<std::string, OpProfile> by_label;
  for (const auto& [op, start, end] : *timed) {
    OpProfile& total = by_label.try_emplace(op.label, OpProfile{.label = op.label}).first->second;
    total.calls += 1;
    total.seconds += end() - start();
    total.cost = total.cost + op.cost;
  }
  std::vector<OpProfile> ops;
  ops.reserve(by_label.size());
  for (auto& [label, op] : by_label) ops.push_back(std::move(op));
  std::sort(ops.begin(), ops.end(), [](const auto& a, const auto& b) { return a.seconds > b.seconds; });
  return ops;
}

Device::Timestamp Device::timestamp() {
  const std::chrono::duration<double> now = std::chrono::steady_clock::now().time_since_epoch();
  return [now] { return now.count(); };
}

std::vector<float> Device::read_floats(const Tensor& tensor) {
  std::vector<float> values(tensor.size());
  decode(fetch<std::byte>(tensor).data(), tensor.dtype, values);
  return values;
}

void Device::write_floats(const Tensor& tensor, const std::vector<float>& values) {
  if (std::ssize(values) != tensor.size()) throw Error("{} values for {}", values.size(), tensor.describe());
  std::vector<std::byte> bytes(tensor.bytes());
  encode(values, tensor.dtype, bytes.data());
  upload(tensor, bytes.data());
}

}  // namespace quaver
