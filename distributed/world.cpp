#include "distributed/world.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <map>
#include <numeric>

#include "core/error.h"
#include "core/log.h"
#include "distributed/mpi_module.h"

namespace quaver {
namespace {

struct Launch {
  int rank = 0;
  int size = 1;
  const char* size_variable = nullptr;
};

std::optional<int> number_in(const char* variable) {
  const char* text = std::getenv(variable);
  int value = 0;
  if (text == nullptr || std::from_chars(text, text + std::strlen(text), value).ec != std::errc{}) return {};
  return value;
}

// Launchers nest inside Slurm, so it comes last. A batch script has no SLURM_STEP_NUM_TASKS without srun.
Launch find_launch() {
  constexpr std::array<std::pair<const char*, const char*>, 4> kVariables = {
      {{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
       {"RANK", "WORLD_SIZE"},
       {"PMI_RANK", "PMI_SIZE"},
       {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}}};
  for (const auto& [rank_variable, size_variable] : kVariables) {
    const std::optional<int> rank = number_in(rank_variable);
    const std::optional<int> size = number_in(size_variable);
    if (rank && size) return {*rank, *size, size_variable};
  }
  return {};
}

}  // namespace

std::optional<int> launched_rank() {
  const Launch launch = find_launch();
  return launch.size > 1 ? std::optional(launch.rank) : std::nullopt;
}

struct World::Connection {
  double timeout_s;
  std::optional<log::Redirect> quiet;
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
  if (launch.size <= 1) return world;
  world.connection_ = std::make_shared<Connection>(timeout_s);
  world.mpi_handle_ = mpi().comm_c2f(mpi().world);
  mpi().comm_rank(mpi().world, &world.rank_);
  mpi().comm_size(mpi().world, &world.size_);
  if (world.size_ != launch.size) {
    throw InputError(
        "{} is {}, and MPI connects {}: start the ranks with Open MPI's mpirun, or srun --mpi=pmix",
        launch.size_variable, launch.size, world.size_);
  }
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
  std::error_code ignored;
  if (leads()) std::filesystem::remove_all(folder, ignored);
  if (!connection_) return;
  const std::string shared = broadcast(folder, "the ranks to start");
  connection_->watchdog.set_roll_call({shared, rank_, size_});
}

void World::gather_bytes(std::span<std::byte> all, std::string_view awaited) const {
  if (!connection_) return;
  waiting_for(awaited, [&] {
    mpi().allgather(MPI_IN_PLACE, 0, mpi().byte, all.data(), static_cast<int>(all.size()) / size_, mpi().byte,
                    mpi().comm_f2c(mpi_handle_));
  });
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
