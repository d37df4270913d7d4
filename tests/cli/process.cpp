#include "tests/cli/process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "core/error.h"

namespace quaver::test {

namespace fs = std::filesystem;

Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

std::string quaver_path() {
  return fs::read_symlink("/proc/self/exe").parent_path().parent_path() / "quaver";
}

Process::Process(const Words& command, const fs::path& working_folder) {
  const Words words =
      Words{"env", "CUDA_VISIBLE_DEVICES=", "XDG_CACHE_HOME=" + (working_folder / "cache").string()} +
      command;
  std::vector<char*> arguments(words.size() + 1, nullptr);
  for (size_t index = 0; index < words.size(); ++index)
    arguments[index] = const_cast<char*>(words[index].c_str());
  const fs::path out = streams_.write("out", "");
  const fs::path err = streams_.write("err", "");

  id_ = fork();
  if (id_ < 0) throw Error("cannot start {}", command.front());
  if (id_ > 0) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  dup2(open(out.c_str(), O_WRONLY | O_CLOEXEC), STDOUT_FILENO);
  dup2(open(err.c_str(), O_WRONLY | O_CLOEXEC), STDERR_FILENO);
  if (chdir(working_folder.c_str()) == 0) execvp(arguments.front(), arguments.data());
  _exit(127);
}

Process::~Process() {
  signal(SIGKILL);
  reap(0);
}

bool Process::reap(int options) {
  int status = 0;
  if (!status_ && waitpid(id_, &status, options) == id_) {
    status_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  }
  return status_.has_value();
}

void Process::wait_until(const std::function<bool()>& condition) {
  while (!condition()) {
    if (reap(WNOHANG)) throw Error("the process ended early, with status {}:\n{}", wait().status, wait().err);
    usleep(200);
  }
}

void Process::signal(int number) const {
  if (!status_) kill(id_, number);
}

Outcome Process::wait() {
  reap(0);
  return {status_.value_or(-1), read_file(streams_.path() / "out"), read_file(streams_.path() / "err")};
}

}  // namespace quaver::test
