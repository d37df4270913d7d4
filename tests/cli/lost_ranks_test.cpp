// A rank dies or freezes at some moment, under a launcher that does nothing about it.
#include <algorithm>
#include <csignal>
#include <random>

#include "engine/storage/checkpoint.h"
#include "tests/cli/ranks.h"

namespace quaver::test {
namespace {

class LostRanks : public Ranks {
 protected:
  static Words settings() {
    return {kEndless,       "run.timeout_s=2",    "train.batch=6",           "train.micro_batch=1",
            "train.keep=1", "train.eval_every=0", "train.checkpoint_every=1"};
  }

  static Words left_alone(int ranks) {
    constexpr const char* kScript = R"(
      sh -c 'echo $$ > pid-$OMPI_COMM_WORLD_RANK; exec "$@"' sh "$@"
      echo $? > signs/$OMPI_COMM_WORLD_RANK
      until [ -e signs/over ]; do sleep 0.05; done)";
    return mpirun(ranks) + Words{"--mca", "orte_allowed_exit_without_sync", "1", "sh", "-c", kScript, "sh"} +
           training("run", settings());
  }

  bool exists(const std::string& name) const { return std::filesystem::exists(at(name)); }
  bool has_entry(const char* parent, std::string_view start) const {
    return std::ranges::any_of(entries(parent),
                               [&](const std::string& name) { return name.starts_with(start); });
  }
  // A live run may remove a checkpoint at any time, so this goes by names.
  int64_t newest_saved() const {
    int64_t step = 0;
    for (const std::string& name : entries("run/checkpoints"))
      step = std::max<int64_t>(step, name.starts_with("step-") ? std::stoi(name.substr(5)) : 0);
    return step;
  }

  enum class Moment : uint8_t { saving, starting, any };

  void lose(int victim, int ranks, int signal, Moment moment, uint32_t delay_us) const {
    for (const char* name : {"signs", "run/.waiting"}) std::filesystem::remove_all(at(name));
    std::filesystem::create_directory(at("signs"));
    int64_t saved = newest_saved();
    Process job(left_alone(ranks), folder.path());
    const auto has_failed = [&] { return !entries("signs").empty(); };
    job.wait_until([&] { return exists("run/.waiting") || has_failed(); });
    if (moment != Moment::starting) job.wait_until([&] { return newest_saved() > saved || has_failed(); });
    if (moment == Moment::saving)
      job.wait_until([&] { return has_entry("run/checkpoints", ".writing") || has_failed(); });
    usleep(moment == Moment::saving ? delay_us / 20 : delay_us);
    saved = std::max(saved, newest_saved());
    signal_rank(victim, signal);
    for (int rank = 0; rank < ranks; ++rank)
      job.wait_until([&] { return rank == victim || exists(fmt::format("signs/{}", rank)); });
    if (!exists(fmt::format("signs/{}", victim)) && signal == SIGSTOP) signal_rank(victim, SIGKILL);
    folder.write("signs/over", "");
    const Outcome outcome = job.wait();

    for (int rank = 0; rank < ranks; ++rank) {
      const bool is_lost = rank == victim;
      EXPECT_EQ(read_file(at(fmt::format("signs/{}", rank))), is_lost ? "137\n" : "1\n") << outcome.err;
      EXPECT_EQ(outcome.err.find(fmt::format(". Rank {}, on ", rank)) != std::string::npos, is_lost)
          << outcome.err;
    }
    const CapturedLog log;
    EXPECT_GE(newest_checkpoint(at("run/checkpoints")).value_or(Checkpoint{}).step, saved);
    EXPECT_EQ(log.text(), "");
  }
};

TEST_F(LostRanks, KillsAndFreezesAtRandomMomentsAreNamedAndLoseNoCheckpoint) {
  const char* wanted = std::getenv("QUAVER_KILLS");
  const int losses = wanted != nullptr ? std::stoi(wanted) : 3;
  train("run", settings() + Words{"train.stop_at=1"});
  std::mt19937 random(1);
  for (int loss = 0; loss < losses; ++loss) {
    const int ranks = loss % 4 == 0 ? 3 : 2;
    const auto victim = static_cast<int>(random() % ranks);
    SCOPED_TRACE(fmt::format("loss {}: rank {} of {}", loss, victim, ranks));
    lose(victim, ranks, (loss + loss / 12) % 2 == 0 ? SIGSTOP : SIGKILL, static_cast<Moment>(loss % 3),
         random() % 20'000);
  }
  const int64_t step = newest_saved() + 1;
  EXPECT_EQ(
      train_on(2, "run", settings() + Words{fmt::format("train.stop_at={}", step)})["step"].get<int64_t>(),
      step);
  EXPECT_FALSE(exists("run/.waiting"));
}

TEST_F(LostRanks, RanksWithOnlyAPmixRankFindEachOther) {
  const Words hidden = {"env",    "-u",          "OMPI_COMM_WORLD_RANK", "-u", "OMPI_COMM_WORLD_SIZE",
                        "RANK=0", "WORLD_SIZE=1"};
  EXPECT_EQ(result_of(mpirun(2) + hidden + command("bench", {}) + Words{"--steps", "1"})["ranks"].get<int>(),
            2);
}

}  // namespace
}  // namespace quaver::test
