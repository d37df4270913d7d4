#include "distributed/data_links.h"

#include <algorithm>
#include <utility>

namespace quaver {

std::unique_ptr<Communicator> connect_group(const World& group, Device& device, const Connect& connect) {
  return connect && group.size() > 1 ? connect(group, device) : std::make_unique<Communicator>(group);
}

DataLinks::DataLinks(const Mesh& mesh, Device& device, const Connect& connect, bool staged)
    : all_(connect_group(mesh.data, device, connect)) {
  if (!staged || mesh.host.size() == 1 || mesh.across.size() == 1) return;
  first_ = connect_group(mesh.host, device, connect);
  second_ = connect_group(mesh.across, device, connect);
}

void DataLinks::gather_in_stages(Device& device, Payload payload, std::vector<Collective> calls) const {
  if (first_) {
    std::vector<Collective> between_hosts = calls;
    for (Collective& call : between_hosts) {
      const int64_t rows = call.tensor.rows / first_->size();
      call.tensor = call.tensor.row_range(first_->rank() * rows, rows);
    }
    second_->run(device, payload, std::move(between_hosts));
    for (Collective& call : calls) call.source = {};
  }
  first_stage().run(device, payload, std::move(calls));
}

Traffic DataLinks::take_traffic() const {
  Traffic traffic{};
  for (Communicator* link : {all_.get(), first_.get(), second_.get()}) {
    if (link != nullptr) std::ranges::transform(traffic, link->take_traffic(), traffic.begin(), std::plus());
  }
  return traffic;
}

}  // namespace quaver
