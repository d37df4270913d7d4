#pragma once

#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "distributed/watchdog.h"

namespace quaver {

// This process's rank by its launcher's variables, or nothing if it has no peers.
std::optional<int> launched_rank();

// The processes of a job, and their messages from host to host. Copies share one connection. All ranks
// make the same calls in the same order, from the main thread. `awaited` names a wait that times out.
class World {
 public:
  // A single process.
  World() = default;
  // Connects to the other processes of the launcher, if there are any; once a process. While the world
  // lives, the ranks after the first log errors only.
  static World join(double timeout_s);
  // One of `size` ranks that do not exist, for planning. The others seem to say what it says.
  static World projected(int rank, int size);

  int rank() const { return rank_; }
  int size() const { return size_; }
  bool leads() const { return rank_ == 0; }
  // Among the ranks of this host.
  int local_rank() const { return local_rank_; }
  int local_size() const { return local_size_; }

  // Every rank's value, by rank.
  template <typename T>
  requires std::is_trivially_copyable_v<T> std::vector<T> gather(const T& value, std::string_view awaited)
  const {
    std::vector<T> values(size_, value);
    gather_bytes(std::as_writable_bytes(std::span(values)), awaited);
    return values;
  }
  template <typename T>
  T sum(T value, std::string_view awaited) const {
    T total{};
    for (const T part : gather(value, awaited)) total += part;
    return total;
  }
  void meet(std::string_view awaited) const { gather(char{}, awaited); }
  // The first rank's text.
  std::string broadcast(std::string text, std::string_view awaited) const;

  // Between two ranks. The receiver knows the size of bytes, and learns that of a text.
  void send(std::span<const std::byte> bytes, int to, std::string_view awaited) const;
  void receive(std::span<std::byte> bytes, int from, std::string_view awaited) const;
  void send_text(std::string_view text, int to, std::string_view awaited) const;
  std::string receive_text(int from, std::string_view awaited) const;

  // Runs `work`, which may block on other ranks, and ends the process if it outlasts the timeout.
  void waiting_for(std::string_view awaited, const std::function<void()>& work) const;
  void set_probe(Watchdog::Probe probe) const;

 private:
  struct Connection;

  void gather_bytes(std::span<std::byte> all, std::string_view awaited) const;

  int rank_ = 0;
  int size_ = 1;
  int local_rank_ = 0;
  int local_size_ = 1;
  std::shared_ptr<Connection> connection_;
};

// Calls `body(first, count)` on pieces of [0, total) that MPI's 32-bit counts can describe.
void in_mpi_pieces(std::int64_t total, const std::function<void(std::int64_t, int)>& body);

}  // namespace quaver
