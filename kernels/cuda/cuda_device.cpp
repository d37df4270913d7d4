#include "kernels/cuda/cuda_device.h"

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "core/error.h"
#include "kernels/cuda/attention/attention_dispatch.h"
#include "kernels/cuda/gemm/gemm_dispatch.h"
#include "kernels/cuda/ops.h"
#include "kernels/cuda/survey.h"

namespace quaver::cuda {
namespace {

// The calling thread's current GPU, within the limits of any card that it imitates.
struct OwnGpu : FoundGpu {
  Card card;

  OwnGpu() {
    int index = 0;
    const GpuSurvey found = survey();
    if (!found.gpus.empty()) check(cudaGetDevice(&index), "cudaGetDevice");
    const GpuModel* imitated = imitated_gpu();
    if (const std::optional<std::string> obstacle = survey_obstacle(found, index, imitated))
      throw Error("{}", *obstacle);
    static_cast<FoundGpu&>(*this) = found.gpus[index];
    card = rules_of(*this, *found.code, imitated);
    if (imitated == nullptr) return;
    name = fmt::format("{} as {}", name, imitated->title);
    multiprocessors = std::min(multiprocessors, imitated->multiprocessors);
    bytes = std::min(bytes, imitated->bytes());
  }
};

// An urgent stream's small kernels need not wait for all blocks of a GEMM to start.
std::shared_ptr<CUstream_st> new_stream(bool urgent = false) {
  int least = 0;
  int greatest = 0;
  check(cudaDeviceGetStreamPriorityRange(&least, &greatest), "cudaDeviceGetStreamPriorityRange");
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, urgent ? greatest : least),
        "cudaStreamCreate");
  return {stream, cudaStreamDestroy};
}

void order(cudaStream_t earlier, cudaStream_t later) {
  check(cudaStreamWaitEvent(later, record_event(earlier).get()), "cudaStreamWaitEvent");
}

class CudaDevice final : public Device {
 public:
  CudaDevice(const DeviceOptions& options, OwnGpu gpu)
      : Device(options),
        gpu_(std::move(gpu)),
        stream_(new_stream()),
        side_stream_(new_stream(true)),
        staging_(CudaDevice::host_buffer(kStagingBytes)),
        counter_(cuda::allocate(sizeof(uint32_t))),
        attention_(stream_.get()),
        origin_(record_event(stream_.get())) {
    check(cudaMemsetAsync(counter_.get(), 0, sizeof(uint32_t), stream_.get()), "cudaMemsetAsync");
  }
  ~CudaDevice() override {
    cudaStreamSynchronize(side_stream_.get());
    cudaStreamSynchronize(stream_.get());
  }

  std::string name() const override { return gpu_.name; }
  // Where ops go now.
  cudaStream_t stream() const { return (is_aside() ? side_stream_ : stream_).get(); }

  MemoryUse memory() const override {
    std::size_t free = 0;
    std::size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
    const auto used = static_cast<int64_t>(total - free);
    return {.used = used,
            .available = imitated_gpu() != nullptr ? gpu_.bytes - used : static_cast<int64_t>(free)};
  }

  // Small uploads go through pinned memory, so that the host can queue a whole step without waiting.
  void upload(const Tensor& tensor, const void* source) override {
    const int64_t bytes = tensor.bytes();
    const bool staged = bytes <= kStagingBytes / 4;
    if (staged) {
      if (staged_ + bytes > kStagingBytes) synchronize();
      source = std::memcpy(staging_.get() + staged_, source, bytes);
      staged_ += round_up(bytes, Arena::kAlignment);
    }
    copy(tensor.data, tensor.stride, source, tensor.cols, tensor);
    if (!staged) synchronize();
  }

  void download(const Tensor& tensor, void* destination) override {
    copy(destination, tensor.cols, tensor.data, tensor.stride, tensor);
    synchronize();
  }

  void synchronize() override {
    check(cudaStreamSynchronize(stream_.get()), "a queued kernel");
    staged_ = 0;
  }

  std::shared_ptr<std::byte> host_buffer(int64_t bytes) override {
    void* memory = nullptr;
    if (cudaMallocHost(&memory, bytes) == cudaSuccess) return {static_cast<std::byte*>(memory), cudaFreeHost};
    cudaGetLastError();
    return Device::host_buffer(bytes);
  }

  // The first call runs op by op, which times kernels and builds plans; neither can be captured.
  std::function<void()> record(std::function<void()> work) override {
    if (!options().graphs) return work;
    return [this, work = std::move(work), rehearsed = false,
            graph = std::shared_ptr<CUgraphExec_st>()]() mutable {
      if (!std::exchange(rehearsed, true)) return work();
      if (!graph) graph = capture(work);
      check(cudaGraphLaunch(graph.get(), stream_.get()), "cudaGraphLaunch");
    };
  }

 private:
  static constexpr int64_t kStagingBytes = 32 << 20;

  std::shared_ptr<std::byte> acquire(int64_t bytes) override { return cuda::allocate(bytes); }

  void launch(const Op& op, const Tensor& scratch) override {
    const Launch launch{stream(), gpu_.multiprocessors, options().target(), scratch,
                        reinterpret_cast<uint32_t*>(counter_.get())};
    std::visit(
        [&]<typename Concrete>(const Concrete& concrete) {
          if constexpr (std::is_same_v<Concrete, Collectives>) {
            concrete.link->carry(concrete);
          } else if constexpr (std::is_same_v<Concrete, Fork>) {
            order(stream_.get(), side_stream_.get());
          } else if constexpr (std::is_same_v<Concrete, Join>) {
            order(side_stream_.get(), stream_.get());
          } else if constexpr (requires { gemms_.run(launch, concrete); }) {
            gemms_.run(launch, concrete);
          } else if constexpr (requires { attention_.run(launch, concrete); }) {
            attention_.run(launch, concrete);
          } else {
            cuda::run(launch, concrete);
          }
        },
        op);
    if (const cudaError_t status = cudaGetLastError()) {
      check(status, std::visit([](const auto& concrete) { return concrete.label(); }, op).c_str());
    }
  }

  Timestamp timestamp() override {
    return [origin = origin_, event = record_event(stream())] { return seconds_between(origin, event); };
  }

  // Strides are in elements of `shape`.
  void copy(void* to, int64_t to_stride, const void* from, int64_t from_stride, const Tensor& shape) {
    const int64_t width = size_of(shape.dtype);
    check(shape.contiguous()
              ? cudaMemcpyAsync(to, from, shape.bytes(), cudaMemcpyDefault, stream_.get())
              : cudaMemcpy2DAsync(to, to_stride * width, from, from_stride * width, shape.cols * width,
                                  shape.rows, cudaMemcpyDefault, stream_.get()),
          "cudaMemcpy");
  }

  std::shared_ptr<CUgraphExec_st> capture(const std::function<void()>& work) {
    check(cudaStreamBeginCapture(stream_.get(), cudaStreamCaptureModeThreadLocal), "cudaStreamBeginCapture");
    work();
    cudaGraph_t raw = nullptr;
    check(cudaStreamEndCapture(stream_.get(), &raw), "cudaStreamEndCapture");
    const std::shared_ptr<CUgraph_st> graph(raw, cudaGraphDestroy);
    cudaGraphExec_t executable = nullptr;
    check(cudaGraphInstantiate(&executable, raw), "cudaGraphInstantiate");
    return {executable, cudaGraphExecDestroy};
  }

  OwnGpu gpu_;
  std::shared_ptr<CUstream_st> stream_;
  std::shared_ptr<CUstream_st> side_stream_;
  std::shared_ptr<std::byte> staging_;
  int64_t staged_ = 0;
  std::shared_ptr<std::byte> counter_;  // no op that uses it may run on the side stream
  GemmDispatch gemms_;
  AttentionDispatch attention_;
  Event origin_;
};

}  // namespace

std::unique_ptr<Device> make_device(const DeviceOptions& options) {
  OwnGpu gpu;
  DeviceOptions own = options;
  own.card = gpu.card;
  return std::make_unique<CudaDevice>(own, std::move(gpu));
}

cudaStream_t stream_of(Device& device) { return dynamic_cast<CudaDevice&>(device).stream(); }

}  // namespace quaver::cuda
