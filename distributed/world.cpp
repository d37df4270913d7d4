#include "distributed/world.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <map>
#include <numeric>
#include <random>

#include "core/log.h"
#include "distributed/launch.h"
#include "distributed/mpi_module.h"

namespace quaver {

std::optional<int> launched_rank() { return find_launch().rank; }

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), HOST_NAME_MAX);
  return name.data();
}

struct World::Connection {
  double timeout_s;
  std::optional<log::Redirect> quiet;
  std::shared_ptr<RollCall> roll_call;
  Watchdog watchdog;
  std::map<std::array<int, 3>, int> groups;  // handles by parent, count and stride; MPI_Finalize frees them

  explicit Connection(double timeout) : timeout_s(timeout) {
    constexpr double kLeastStartSeconds = 60;
    watchdog.during("the other ranks to start", std::max(timeout_s, kLeastStartSeconds), [] {
      int provided = 0;
      mpi().init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
    });
  }

  // A rank that fails must not wait for the others. It leaves, and the launcher ends them.
  ~Connection() {
    if (std::uncaught_exceptions() == 0) watchdog.during("the other ranks to end", timeout_s, mpi().finalize);
  }
};

World World::join(double timeout_s) {
  const Launch launch = find_launch();
  World world;
  if (!launch.rank) return world;
  world.connection_ = std::make_shared<Connection>(timeout_s);
  world.mpi_handle_ = mpi().comm_c2f(mpi().world);
  mpi().comm_rank(mpi().world, &world.rank_);
  mpi().comm_size(mpi().world, &world.size_);
  launch.require_size(world.size_);
  if (!world.leads()) {
    world.connection_->quiet.emplace([rank = world.rank_](log::Level level, std::string_view message) {
      if (level == log::Level::error) fmt::print(stderr, "error: rank {}: {}\n", rank, message);
    });
  }
  world.waiting_for("the ranks of this host", [&] {
    MPI_Comm host{};
    mpi().comm_split_type(mpi().world, MPI_COMM_TYPE_SHARED, 0, mpi().no_info, &host);
    mpi().comm_rank(host, &world.local_rank_);
    mpi().comm_size(host, &world.local_size_);
    mpi().comm_free(&host);
  });
  const std::vector<int> sizes =
      world.gather(world.rank_ % world.local_size_ == world.local_rank_ ? world.local_size_ : 0, "the hosts");
  world.host_size_ =
      std::ranges::count(sizes, world.local_size_) == world.size_ ? world.local_size_ : world.size_;
  return world;
}

World World::projected(int rank, int size) {
  World world;
  world.rank_ = rank;
  world.size_ = size;
  constexpr int kUsualHost = 8;
  world.host_size_ = size % kUsualHost == 0 ? kUsualHost : size;
  return world;
}

World World::projection() const {
  World world = projected(rank_, size_);
  world.host_size_ = host_size_;
  return world;
}

World World::group(int count, int stride) const {
  if (count == size_) return *this;
  World group = *this;
  group.rank_ = rank_ / stride % count;
  group.size_ = count;
  group.first_ = job_rank(rank_ - group.rank_ * stride);
  group.stride_ = stride_ * stride;
  if (!connection_) return group;
  const auto [known, is_new] = connection_->groups.try_emplace({mpi_handle_, count, stride});
  int& handle = known->second;
  if (is_new) {
    waiting_for("the ranks to form groups", [&] {
      MPI_Comm members{};
      mpi().comm_split(mpi().comm_f2c(mpi_handle_), rank_ - group.rank_ * stride, rank_, &members);
      handle = mpi().comm_c2f(members);
    });
  }
  group.mpi_handle_ = handle;
  return group;
}

void World::waiting_for(std::string_view awaited, const std::function<void()>& work) const {
  if (!connection_) return work();
  connection_->watchdog.during(awaited, connection_->timeout_s, work);
}

void World::set_probe(const void* owner, Watchdog::Probe probe) const {
  connection_->watchdog.set_probe(owner, std::move(probe));
}

void World::call_roll_in(const std::filesystem::path& folder) const {
  if (!connection_) return;
  constexpr const char* kAwaited = "the ranks to start";
  RollCall::Job job{.folder = broadcast(folder, kAwaited),
                    .name = broadcast(fmt::format("{:08x}", std::random_device()()), kAwaited),
                    .hosts = gather_text(host_name(), kAwaited),
                    .timeout_s = connection_->timeout_s};
  connection_->roll_call = std::make_shared<RollCall>(std::move(job), rank_);
  connection_->watchdog.set_roll_call(connection_->roll_call);
}

void World::forget_earlier_roll_calls(const std::filesystem::path& folder) const {
  if (connection_) return connection_->roll_call->forget_other_jobs();
  std::error_code ignored;
  std::filesystem::remove_all(folder, ignored);
}

void World::gather_bytes(std::span<std::byte> all, std::string_view awaited) const {
  if (!connection_) return;
  waiting_for(awaited, [&] {
    mpi().allgather(MPI_IN_PLACE, 0, mpi().byte, all.data(), static_cast<int>(all.size()) / size_, mpi().byte,
                    mpi().comm_f2c(mpi_handle_));
  });
}

std::vector<std::string> World::gather_text(const std::string& text, std::string_view awaited) const {
  std::vector<std::string> texts(size_, text);
  if (!connection_) return texts;
  const std::vector<std::size_t> lengths = gather(text.size(), awaited);
  const std::size_t room = std::ranges::max(lengths);
  std::string all(size_ * room, ' ');
  all.replace(rank_ * room, text.size(), text);
  gather_bytes(std::as_writable_bytes(std::span(all)), awaited);
  for (int rank = 0; rank < size_; ++rank) texts[rank] = all.substr(rank * room, lengths[rank]);
  return texts;
}

std::string World::broadcast(std::string text, std::string_view awaited) const {
  if (!connection_) return text;
  text.resize(gather(text.size(), awaited).front());
  waiting_for(awaited, [&] {
    mpi().bcast(text.data(), static_cast<int>(text.size()), mpi().byte, 0, mpi().comm_f2c(mpi_handle_));
  });
  return text;
}

void World::send(std::span<const std::byte> bytes, int to, std::string_view awaited) const {
  in_mpi_pieces(std::ssize(bytes), [&](int64_t first, int count) {
    waiting_for(awaited,
                [&] { mpi().send(&bytes[first], count, mpi().byte, to, 0, mpi().comm_f2c(mpi_handle_)); });
  });
}

void World::receive(std::span<std::byte> bytes, int from, std::string_view awaited) const {
  in_mpi_pieces(std::ssize(bytes), [&](int64_t first, int count) {
    waiting_for(awaited, [&] {
      mpi().recv(&bytes[first], count, mpi().byte, from, 0, mpi().comm_f2c(mpi_handle_), MPI_STATUS_IGNORE);
    });
  });
}

void World::send_text(std::string_view text, int to, std::string_view awaited) const {
  const std::size_t length = text.size();
  send(std::as_bytes(std::span(&length, 1)), to, awaited);
  send(std::as_bytes(std::span(text)), to, awaited);
}

std::string World::receive_text(int from, std::string_view awaited) const {
  std::size_t length = 0;
  receive(std::as_writable_bytes(std::span(&length, 1)), from, awaited);
  std::string text(length, ' ');
  receive(std::as_writable_bytes(std::span(text)), from, awaited);
  return text;
}

Mesh::Mesh(const World& world, std::int64_t tensor_ranks, std::optional<std::int64_t> ranks_per_host)
    : all(world),
      tensor(world.group(world.size() % tensor_ranks == 0 ? static_cast<int>(tensor_ranks) : 1, 1)),
      data(world.group(world.size() / tensor.size(), tensor.size())) {
  const auto per_host = static_cast<int>(ranks_per_host.value_or(world.host_size()));
  host = data.group(std::gcd(data.size(), per_host % tensor.size() == 0 ? per_host / tensor.size() : 1), 1);
  across = data.group(data.size() / host.size(), host.size());
}

void in_mpi_pieces(int64_t total, const std::function<void(int64_t, int)>& body) {
  constexpr int64_t kPiece = 1 << 26;
  for (int64_t first = 0; first < total; first += kPiece)
    body(first, static_cast<int>(std::min(kPiece, total - first)));
}

}  // namespace quaver
