#include "params/host_master.h"

#include <cstdlib>
#include <utility>

#include "core/error.h"
#include "core/units.h"

namespace quaver {

void move_master_to_host(Parameter& parameter) {
  Tensor master = std::exchange(parameter.master, {});
  // calloc's pages take no memory until they are written, which a dry run never does.
  const std::shared_ptr<void> memory(std::calloc(master.bytes(), 1), [](void* bytes) { std::free(bytes); });
  if (!memory)
    throw Error("cannot allocate {} of host memory for {}", format_bytes(master.bytes()), parameter.name);
  master.data = static_cast<std::byte*>(memory.get());
  master.owner = memory;
  parameter.host_master = std::move(master);
}

void read_master(Device& device, const Parameter& parameter, const std::function<void(const Tensor&)>& use) {
  const Tensor& kept = parameter.host_master;
  if (!kept) return use(parameter.master);
  const Tensor copy = device.allocate(kept.dtype, kept.rows, kept.cols);
  device.upload(copy, kept.data);
  use(copy);
}

void change_master(Device& device, const Parameter& parameter,
                   const std::function<void(const Tensor&)>& use) {
  read_master(device, parameter, [&](const Tensor& master) {
    use(master);
    if (parameter.host_master) device.download(master, parameter.host_master.data);
  });
}

}  // namespace quaver
