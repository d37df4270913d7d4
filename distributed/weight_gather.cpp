#include "distributed/weight_gather.h"

#include <algorithm>
#include <map>

#include "core/error.h"

namespace quaver {

WeightGather::WeightGather(Device& device, const DataLinks& links, ParameterStore& parameters, bool overlap)
    : device_(device), links_(links), overlap_(overlap) {
  std::map<const Unit*, std::vector<Parameter*>> members;
  for (Parameter& parameter : parameters.all()) {
    if (!parameter.placement.sharded_master) continue;
    (parameter.gemm_only() && parameter.unit != nullptr ? members[parameter.unit] : at_hand_.members)
        .push_back(&parameter);
  }
  for (const Unit& unit : parameters.units()) {
    if (!members.contains(&unit)) continue;
    const bool passing = members[&unit].front()->placement.sharded_forms;
    units_.push_back({&unit, members[&unit], passing, &unit != &parameters.units().back()});
    has_lasting_units_ = has_lasting_units_ || !passing;
  }
}

WeightGather::Shipment WeightGather::ship(const Group& group, bool aside) const {
  Shipment shipment{&group};
  std::vector<Collective> staged;
  std::vector<Collective> direct;
  for (const Parameter* member : group.members) {
    shipment.landings.push_back(member->landing ? member->landing : member->shard.new_landing(device_));
    (member->scaled ? staged : direct)
        .push_back({.kind = Collective::Kind::all_gather,
                    .tensor = shipment.landings.back(),
                    .source = member->shard.travelling()});
  }
  const auto work = [&] {
    links_.all().run(device_, Payload::weights, direct);
    links_.gather_in_stages(device_, Payload::weights, staged);
  };
  aside ? device_.aside(work) : work();
  return shipment;
}

void WeightGather::unpack(const Shipment& shipment) const {
  auto landing = shipment.landings.begin();
  for (Parameter* member : shipment.group->members) {
    if (shipment.group->passing) member->compute = member->shard.whole_over(device_, *landing);
    member->shard.derive(device_, *landing++, member->compute);
  }
}

void WeightGather::after_update() {
  unpack(ship(at_hand_, false));
  if (!lags()) catch_up();
}

void WeightGather::catch_up() {
  for (const Group& group : units_) {
    if (!group.passing) unpack(ship(group, false));
  }
}

void WeightGather::begin_pass(bool catches_up, bool has_backward) {
  if (!overlap_) return;
  for (const Group& group : units_) {
    if (group.passing || catches_up) due_.push_back(&group);
  }
  for (std::size_t i = units_.size(); has_backward && i-- > 0;) {
    if (units_[i].passing && units_[i].returns) due_.push_back(&units_[i]);
  }
  send_for_next();
}

const WeightGather::Group* WeightGather::group_of(const Unit& unit) const {
  const auto found = std::ranges::find(units_, &unit, &Group::unit);
  return found != units_.end() ? &*found : nullptr;
}

void WeightGather::receive(const Unit& unit) {
  const Group* group = group_of(unit);
  if (group == nullptr) return;
  if (under_way_) {
    if (under_way_->group != group) throw Error("{} is read out of turn", group->members.front()->name);
    device_.rejoin();
    unpack(*under_way_);
    under_way_.reset();
  } else if (group->passing) {
    unpack(ship(*group, false));
  }
}

void WeightGather::send_for_next() {
  if (under_way_ || due_.empty()) return;
  under_way_ = ship(*due_.front(), true);
  due_.pop_front();
}

void WeightGather::release(const Unit& unit) {
  const Group* group = group_of(unit);
  if (group == nullptr || !group->passing) return;
  for (Parameter* member : group->members) member->compute = {};
}

}  // namespace quaver
