#include <algorithm>

#include "core/error.h"
#include "distributed/schedule.h"

namespace quaver {

Connect ScheduleRecorder::connect() {
  return [this](const World& group, Device& /*device*/) {
    auto communicator = std::make_unique<Communicator>(group);
    schedule_.push_back({static_cast<int>(communicators_.size()), group.size(), group.stride()});
    communicators_.push_back(communicator.get());
    return communicator;
  };
}

std::function<void()> ScheduleRecorder::record(std::function<void()> work) {
  return [this, work = std::move(work)] {
    in_graph_ = true;
    work();
    in_graph_ = false;
  };
}

void ScheduleRecorder::launch(const Op& op, const Tensor& /*scratch*/) {
  const auto* collectives = std::get_if<Collectives>(&op);
  if (collectives == nullptr) return;
  const auto known = std::ranges::find(communicators_, collectives->link);
  if (known == communicators_.end())
    throw Error("{} use a communicator that is not connected", collectives->label());
  const World& group = (*known)->world();
  schedule_.push_back({static_cast<int>(known - communicators_.begin()), group.size(), group.stride(),
                       collectives->payload, in_graph_});
  for (const Collective& call : collectives->calls)
    schedule_.back().calls.push_back(
        {call.kind, call.tensor.dtype, call.reduction, call.rank, call.tensor.size()});
}

}  // namespace quaver
