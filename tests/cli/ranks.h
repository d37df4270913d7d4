#pragma once

#include <fmt/format.h>

#include <csignal>

#include "tests/cli/workspace.h"
#include "tests/support/mpirun.h"

namespace quaver::test {

inline Words short_run() {
  return {"train.steps=6", "train.batch=12", "train.micro_batch=1", "train.eval_every=3"};
}
inline Words in_fp32() { return {"precision.dtype=fp32", "fp8.enabled=false"}; }

// A workspace whose runs take several ranks.
class Ranks : public Workspace {
 protected:
  Json train_on(int ranks, const std::string& run, const Words& settings) const {
    return result_of(mpirun(ranks) + training(run, settings));
  }

  // Every loss and gradient norm, within a share of the other run's.
  void expect_close_runs(const std::string& run, const std::string& other, double tolerance) const {
    const std::vector<Json> lines = metrics(run);
    const std::vector<Json> expected = metrics(other);
    ASSERT_FALSE(expected.empty());
    ASSERT_EQ(lines.size(), expected.size());
    for (std::size_t i = 0; i < lines.size(); ++i) {
      for (const char* key : {"step", "loss", "grad_norm", "val_loss"}) {
        const double wanted = expected[i].value(key, 0.0);
        EXPECT_NEAR(lines[i].value(key, 0.0), wanted, tolerance * wanted) << key << " in " << lines[i].dump();
      }
    }
  }

  // Ranks that write their process ids to files.
  static Words traceable(const Words& words, int ranks = 2) {
    return mpirun(ranks) + Words{"sh", "-c", R"(echo $$ > pid-$OMPI_COMM_WORLD_RANK; exec "$@")", "sh"} +
           words;
  }
  void signal_rank(int rank, int signal) const {
    kill(std::stoi(read_file(at(fmt::format("pid-{}", rank)))), signal);
  }

  // Takes "run" a few steps further on two ranks, and compares it with a run that nothing disturbed.
  void expect_exact_resume(const Words& settings) const {
    const int64_t step = last_recorded_step("run") + 3;
    const Words until = settings + Words{"train.stop_at=" + std::to_string(step)};
    train_on(2, "run", until);
    train_on(2, "undisturbed", until);
    expect_same_run("run", "undisturbed", step);
  }
};

}  // namespace quaver::test
