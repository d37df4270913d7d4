#pragma once

#include <string_view>
#include <vector>

#include "kernels/ops/common.h"

// What travels between ranks, and the side queue on which it can travel beside other ops.
namespace quaver {

// What a collective carries, for counts and messages.
enum class Payload : uint8_t {
  gradients,
  weights,
  statistics,
  activations,
  matrix_gradients,  // of what the replacer can scale, at any level; `gradients` are the others
};

enum class Reduction : uint8_t {
  sum,  // of FP32; in an all-reduce or a reduce-scatter, of BF16 or FP16 too
  sum_of_doubles,
  max,  // of FP32 values that are not negative
};

// One call of a collective, in place on a dense tensor. The last three take it as one equal piece for each
// rank.
struct Collective {
  enum class Kind : uint8_t {
    all_reduce,
    reduce,
    broadcast,
    send,
    receive,
    reduce_scatter,  // this rank's piece becomes the sum of that piece over all; the others stay
    all_gather,      // each piece comes from its rank: from there, or from `source`
    all_to_all,      // each piece goes to its rank, and lands in `received` at the sender's place
  };

  Kind kind;
  Tensor tensor;
  int rank = 0;  // the root, or the peer
  Reduction reduction = Reduction::sum;
  Tensor received;  // as large as `tensor`, and apart from it
  Tensor source;    // optional, and as large as a piece

  bool has_pieces() const { return kind >= Kind::reduce_scatter; }
  bool reduces() const {
    return kind == Kind::all_reduce || kind == Kind::reduce || kind == Kind::reduce_scatter;
  }
};

struct Collectives;

// A group of ranks, and the library that connects them.
class Link {
 public:
  virtual ~Link() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  // Called by a device that computes, when it reaches the op.
  virtual void carry(const Collectives& op) = 0;
};

// Calls that run as one group. Each rank of the link lists them in the same order.
struct Collectives {
  Link* link = nullptr;
  Payload payload = Payload::gradients;
  std::vector<Collective> calls;

  // The bytes that this rank sends. Reductions and broadcasts count as a ring's mean over the ranks.
  double sent_bytes() const;
  // "the gradients"
  std::string_view awaited() const;
  Cost check() const;
  std::string label() const;
};

// The side queue waits for all that the main one holds. See Device::aside.
struct Fork {
  Cost check() const { return {}; }
  std::string label() const { return "fork"; }
};

// And the other way round.
struct Join {
  Cost check() const { return {}; }
  std::string label() const { return "join"; }
};

}  // namespace quaver
