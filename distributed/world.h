#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "distributed/watchdog.h"

namespace quaver {

constexpr int kMostProjectedRanks = 1 << 16;

// This process's rank by its launcher's variables, or nothing if it has no peers.
std::optional<int> launched_rank();
std::string host_name();

// The processes of a job or a group of them, and their messages from host to host. Copies share one
// connection. All ranks make the same calls in the same order, from the main thread. `awaited` names a wait
// that times out.
class World {
 public:
  // A single process.
  World() = default;
  // Connects to the other processes of the launcher, if there are any; once a process. While the world
  // lives, the ranks after the first log errors only.
  static World join(double timeout_s);
  // One of `size` ranks that do not exist, for planning. The others seem to say what it says. They fill hosts
  // of 8 if they can.
  static World projected(int rank, int size);
  // The same for this world's ranks and hosts.
  World projection() const;

  // The `count` ranks that are `stride` apart and include this one, numbered from 0. All ranks call it, and
  // `count` * `stride` divides their number.
  World group(int count, int stride) const;

  int rank() const { return rank_; }
  int size() const { return size_; }
  bool leads() const { return rank_ == 0; }
  // A member's rank in the whole job.
  int job_rank(int member) const { return first_ + member * stride_; }
  // From one member's rank in the job to the next's.
  int stride() const { return stride_; }
  // Among the job's ranks on this host.
  int local_rank() const { return local_rank_; }
  int local_size() const { return local_size_; }
  // The job's hosts each hold so many neighbouring ranks. If they do not, it is all of them.
  int host_size() const { return host_size_; }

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
  std::vector<std::string> gather_text(const std::string& text, std::string_view awaited) const;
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
  void set_probe(const void* owner, Watchdog::Probe probe) const;
  // Lets a timeout name the missing ranks, by their heartbeats in the first rank's `folder`. That exists from
  // when its parent does until the job ends, and after a failure.
  void call_roll_in(const std::filesystem::path& folder) const;
  // For one rank to call after that, once it knows that no other job uses the folder.
  void forget_earlier_roll_calls(const std::filesystem::path& folder) const;
  // For MPI_Comm_f2c.
  int mpi_handle() const { return mpi_handle_; }

 private:
  struct Connection;

  void gather_bytes(std::span<std::byte> all, std::string_view awaited) const;

  int rank_ = 0;
  int size_ = 1;
  int first_ = 0;
  int stride_ = 1;
  int local_rank_ = 0;
  int local_size_ = 1;
  int host_size_ = 1;
  int mpi_handle_ = 0;
  std::shared_ptr<Connection> connection_;
};

// A job's ranks as a grid. Neighbours, which are the likeliest to be on one host, share each layer.
struct Mesh {
  World all;
  World tensor;  // the ranks that share this one's layers and samples
  World data;    // the ranks that hold the same pieces of the layers, for other samples
  World host;    // those of `data` on this one's host
  World across;  // those of `data` that have this one's place in their `host`

  // Each rank holds whole layers if `tensor_ranks` does not divide their number, as when one process reads
  // the model of a split run. `ranks_per_host` overrules the world's hosts, and divides its size.
  Mesh(const World& world, std::int64_t tensor_ranks, std::optional<std::int64_t> ranks_per_host = {});
};

// Calls `body(first, count)` on pieces of [0, total) that MPI's 32-bit counts can describe.
void in_mpi_pieces(std::int64_t total, const std::function<void(std::int64_t, int)>& body);

}  // namespace quaver
