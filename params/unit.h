#pragma once

#include <vector>

namespace quaver {

class WeightExchange;
struct Parameter;

// The parameters of one layer or head, which a pass takes up together. GEMMs may read its matrices only
// between `acquire` and `release`, so that is all the time for which a rank needs them. Its vectors are
// always at hand, since a layer's last bias and norm run in the next layer. So is whatever belongs to no
// unit, like the tables.
class Unit {
 public:
  void add(const Parameter& member) { members_.push_back(&member); }
  void set_exchange(WeightExchange* exchange) { exchange_ = exchange; }

  void acquire();
  void release();
  bool acquired() const { return acquired_; }
  // Says that this pass has queued the last write to each of its gradients, which runs their hooks.
  void ready() const;

 private:
  std::vector<const Parameter*> members_;
  WeightExchange* exchange_ = nullptr;
  bool acquired_ = false;
};

// Holds a unit for a scope.
class Acquired {
 public:
  explicit Acquired(Unit& unit) : unit_(unit) { unit.acquire(); }
  ~Acquired() { unit_.release(); }
  Acquired(const Acquired&) = delete;
  Acquired& operator=(const Acquired&) = delete;

 private:
  Unit& unit_;
};

}  // namespace quaver
