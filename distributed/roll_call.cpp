#include "distributed/roll_call.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <optional>
#include <span>

namespace quaver {
namespace {

namespace fs = std::filesystem;

// A heartbeat is a state and a collective, a line each.
constexpr std::string_view kWorking = "working";
constexpr std::string_view kWaiting = "waiting";
constexpr std::string_view kGaveUp = "gave up";
// It is padded to one length, so that a reader never finds it cut short.
constexpr std::size_t kHeartbeatBytes = 128;

struct Heartbeat {
  fs::file_time_type time;
  std::string state;
  std::string collective;
};

std::optional<Heartbeat> read_heartbeat(const fs::path& path) {
  Heartbeat heartbeat;
  std::ifstream file(path);  // first, since opening makes a network file system look again
  std::error_code error;
  heartbeat.time = fs::last_write_time(path, error);
  if (error || !std::getline(file, heartbeat.state) || !std::getline(file, heartbeat.collective)) return {};
  return heartbeat;
}

std::string ranks_are(std::span<const int> ranks) {
  constexpr std::size_t kMostNamed = 16;
  if (ranks.empty()) return "another rank is";
  if (ranks.size() == 1) return fmt::format("rank {} is", ranks.front());
  if (ranks.size() > kMostNamed)
    return fmt::format("ranks {} and {} more are", fmt::join(ranks.first(kMostNamed), ", "),
                       ranks.size() - kMostNamed);
  return fmt::format("ranks {} and {} are", fmt::join(ranks.first(ranks.size() - 1), ", "), ranks.back());
}

}  // namespace

RollCall::RollCall(Job job, int rank) : job_(std::move(job)), rank_(rank), state_(kWorking) {
  thread_ = std::thread([this] {
    constexpr double kLongestPause = 10;
    const std::chrono::duration<double> pause(std::min(job_.timeout_s / 8, kLongestPause));
    for (bool ended = false; !ended;) {
      beat();
      std::unique_lock lock(mutex_);
      ended = ending_.wait_for(lock, pause, [this] { return ended_; });
    }
  });
}

RollCall::~RollCall() {
  {
    const std::lock_guard lock(mutex_);
    ended_ = true;
  }
  ending_.notify_one();
  thread_.join();
  std::error_code ignored;
  fs::remove(file_of(rank_), ignored);
  fs::remove(job_.folder, ignored);
}

fs::path RollCall::file_of(int rank) const { return job_.folder / fmt::format("{}-{}", job_.name, rank); }

void RollCall::answer(const std::string& collective, bool waiting) {
  const std::lock_guard lock(mutex_);
  collective_ = collective;
  state_ = waiting ? kWaiting : kWorking;
}

void RollCall::give_up() {
  {
    const std::lock_guard lock(mutex_);
    state_ = kGaveUp;
  }
  beat();
}

void RollCall::beat() {
  const std::lock_guard writing(file_mutex_);
  std::unique_lock lock(mutex_);
  std::string text = fmt::format("{}\n{}\n", state_, collective_);
  lock.unlock();
  text.resize(kHeartbeatBytes, ' ');
  std::error_code ignored;
  fs::create_directory(job_.folder, ignored);
  const int file = open(file_of(rank_).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
  if (file < 0) return;
  [[maybe_unused]] const ssize_t written = write(file, text.data(), text.size());
  close(file);
}

// A rank that has fallen silent explains the others' waits, so only without one are the slow ones named.
std::string RollCall::missing() const {
  std::vector<std::optional<Heartbeat>> heard(job_.hosts.size());
  for (int rank = 0; rank < std::ssize(heard); ++rank) heard[rank] = read_heartbeat(file_of(rank));
  const std::optional<Heartbeat> own = heard[rank_];
  const auto silence_s = [&](int rank) {
    return std::chrono::duration<double>(own->time - heard[rank]->time).count();
  };
  std::vector<int> silent;
  std::vector<int> slow;
  for (int rank = 0; own && rank < std::ssize(heard); ++rank) {
    if (rank == rank_ || (heard[rank] && heard[rank]->state == kGaveUp)) continue;
    if (!heard[rank] || silence_s(rank) > job_.timeout_s / 2) {
      silent.push_back(rank);
    } else if (heard[rank]->state != kWaiting) {
      slow.push_back(rank);
    }
  }
  const std::span<const int> absent = silent.empty() ? slow : silent;
  std::string text = ranks_are(absent) + " dead, frozen, or slower than run.timeout_s";
  if (own && absent.empty()) text += ". All ranks are alive and waiting, so a GPU or a link may hang";
  constexpr std::size_t kMostDescribed = 4;
  for (const int rank : absent.first(std::min(absent.size(), kMostDescribed))) {
    text += fmt::format(". Rank {}, on {}, ", rank, job_.hosts[rank]);
    if (!heard[rank]) {
      text += "has no heartbeat";
      continue;
    }
    text += silent.empty() ? "is alive" : fmt::format("was last heard of {:.0f} s ago", silence_s(rank));
    if (!heard[rank]->collective.empty()) text += "; its last collective was for " + heard[rank]->collective;
  }
  return text;
}

void RollCall::forget_other_jobs() const {
  std::error_code error;
  std::error_code ignored;
  for (fs::directory_iterator entry(job_.folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    if (!entry->path().filename().native().starts_with(job_.name)) fs::remove(entry->path(), ignored);
  }
}

}  // namespace quaver
