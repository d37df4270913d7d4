#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "core/arena.h"
#include "kernels/choice/kernel.h"
#include "kernels/ops/op.h"

namespace quaver {

struct DeviceOptions {
  bool deterministic = false;  // only kernels that repeat bit for bit, and none chosen by timing
  bool graphs = true;
  bool cpu = false;       // it is the CPU, or a dry device that stands for it
  bool portable = false;  // a Hopper keeps to what other cards have
  Card card = kHopper;    // whose rules ops must keep. A GPU fills in its own.

  Target target() const { return {card, deterministic}; }
};

struct MemoryUse {
  int64_t used = 0;       // all that the process holds on the device, libraries included
  int64_t available = 0;  // what it could take besides
};

// The time and cost of all runs of one op at one shape.
struct OpProfile {
  std::string label;
  int64_t calls = 0;
  double seconds = 0;
  Cost cost;
};

// Memory and a queue of ops. Ops run in order and may still be running when `run` returns, so memory
// can go back to the arena as soon as the last op that uses it is queued.
class Device {
 public:
  explicit Device(const DeviceOptions& options = {});
  virtual ~Device() = default;

  const DeviceOptions& options() const { return options_; }
  virtual std::string name() const = 0;
  virtual MemoryUse memory() const = 0;

  // Creates the arena. Call it once, before the first allocation.
  void reserve(int64_t bytes);
  Arena& arena() { return *arena_; }
  Tensor allocate(DType dtype, int64_t rows, int64_t cols) { return arena_->allocate(dtype, rows, cols); }
  Tensor zeros(DType dtype, int64_t rows, int64_t cols);

  // Checks the op by the rules that all devices share and by the card's, then queues it.
  void run(const Op& op);

  // Puts the ops of `work` on a second queue, where they run after all that is queued so far, and beside what
  // follows. It takes collectives and the small ops around them. They are kept until `rejoin`, and with them
  // their tensors, so that the arena cannot hand out memory that is in use.
  void aside(const std::function<void()>& work);
  // Makes later ops wait for all of those.
  void rejoin();

  // The host side is dense. `source` may change once upload returns; download waits for the queue.
  virtual void upload(const Tensor& tensor, const void* source) = 0;
  virtual void download(const Tensor& tensor, void* destination) = 0;
  virtual void synchronize() {}
  // Host memory that downloads reach at full speed.
  virtual std::shared_ptr<std::byte> host_buffer(int64_t bytes);

  // A function with the effect of `work`, which must only run ops, the same ones on the same
  // addresses every time. A GPU replays them as a graph.
  virtual std::function<void()> record(std::function<void()> work) { return work; }

  // Times each op that `work` runs. The slowest come first.
  std::vector<OpProfile> profile(const std::function<void()>& work);

  // The ops of `work` that miss their fastest kernel on the card, each once, and what was noted meanwhile.
  std::vector<SlowPath> slow_paths(const std::function<void()>& work);
  // For a caller that runs two ops where it could have run them as one. Outside `slow_paths` it does nothing.
  void note_slow_path(const SlowPath& path);

  // A struct that lives on the device.
  template <typename T>
  Tensor place(const T& value) {
    Tensor tensor = allocate(DType::u8, 1, sizeof(T));
    upload(tensor, &value);
    return tensor;
  }
  template <typename T>
  std::vector<T> fetch(const Tensor& tensor) {
    std::vector<T> values(tensor.bytes() / sizeof(T));
    download(tensor, values.data());
    return values;
  }
  // Any floating-point tensor, converted on the host.
  std::vector<float> read_floats(const Tensor& tensor);
  void write_floats(const Tensor& tensor, const std::vector<float>& values);

 protected:
  // Gives the seconds since a fixed moment at which the queue reached a point; ask after synchronize.
  using Timestamp = std::function<double()>;

  // Whether ops go to the side queue now.
  bool is_aside() const { return aside_; }

 private:
  struct TimedOp {
    OpProfile op;
    Timestamp start, end;
  };

  void queue(const Op& op);

  virtual std::shared_ptr<std::byte> acquire(int64_t bytes) = 0;
  virtual void launch(const Op& op, const Tensor& scratch) = 0;
  virtual Timestamp timestamp();

  DeviceOptions options_;
  std::shared_ptr<std::byte> memory_;
  std::unique_ptr<Arena> arena_;
  bool aside_ = false;
  bool forked_ = false;
  std::deque<Op> side_ops_;  // since the last join
  std::unique_ptr<std::vector<TimedOp>> timed_;
  std::unique_ptr<std::vector<SlowPath>> slow_paths_;
};

}  // namespace quaver
