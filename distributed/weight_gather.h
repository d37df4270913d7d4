#pragma once

#include <deque>
#include <optional>

#include "distributed/data_links.h"
#include "params/store.h"

namespace quaver {

// Gathers the shards of the weights, and gives ops the forms of the whole. A unit's matrices travel together,
// while the unit before it runs: after an update in the first forward pass, and where the forms are sharded
// in every pass, forward and backward.
class WeightGather {
 public:
  // The parameters are allocated. Without `overlap`, nothing travels beside other ops.
  WeightGather(Device& device, const DataLinks& links, ParameterStore& parameters, bool overlap);

  // Whether `after_update` leaves weights for the next pass to gather, or for `catch_up`.
  bool lags() const { return overlap_ && has_lasting_units_; }
  // Call it once the shards have been rewritten.
  void after_update();
  void catch_up();

  // Announces the order of the units. With `catches_up`, the pass does the work of `catch_up`.
  void begin_pass(bool catches_up, bool has_backward);
  // The unit's forms are there after the first of these. The second sends for the next unit's.
  void receive(const Unit& unit);
  void send_for_next();
  void release(const Unit& unit);

 private:
  struct Group {
    const Unit* unit = nullptr;
    std::vector<Parameter*> members;
    bool passing = false;  // its forms last only while it is acquired
    bool returns = false;  // the backward pass acquires it again, which it does not the head
  };
  struct Shipment {
    const Group* group;
    std::vector<Tensor> landings;  // by member
  };

  Shipment ship(const Group& group, bool aside) const;
  void unpack(const Shipment& shipment) const;
  const Group* group_of(const Unit& unit) const;

  Device& device_;
  const DataLinks& links_;
  bool overlap_;
  Group at_hand_;  // tables and adapters, which are read first, or between passes
  std::vector<Group> units_;
  bool has_lasting_units_ = false;
  std::deque<const Group*> due_;  // in this pass, and not sent for yet
  std::optional<Shipment> under_way_;
};

}  // namespace quaver
