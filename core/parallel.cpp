#include "core/parallel.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "core/portable.h"

namespace quaver {
namespace {

struct Job {
  int64_t count;
  int64_t grain;
  const std::function<void(int64_t, int64_t)>& body;
  std::atomic<int64_t> next{0};
  std::atomic<bool> failed{false};
  std::exception_ptr failure;

  void work() {
    try {
      for (int64_t first = next.fetch_add(grain); first < count; first = next.fetch_add(grain)) {
        body(first, std::min(count, first + grain));
      }
    } catch (...) {
      next = count;
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  }
};

// The caller works too, and waits only for threads that have joined in. Unlike a barrier, that stays
// fast when other processes share the cores.
class Pool {
 public:
  Pool() {
    for (int i = 1; i < thread_count(); ++i) threads_.emplace_back([this] { serve(); });
  }

  void run(Job& job) {
    std::unique_lock lock(mutex_);
    if (busy_) {
      lock.unlock();
      return job.work();
    }
    busy_ = true;
    job_ = &job;
    lock.unlock();
    const int64_t helpers = std::min<int64_t>(ceil_div(job.count, job.grain), thread_count()) - 1;
    for (int64_t i = 0; i < helpers; ++i) posted_.notify_one();
    job.work();
    lock.lock();
    job_ = nullptr;
    finished_.wait(lock, [this] { return working_ == 0; });
    busy_ = false;
  }

 private:
  [[noreturn]] void serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      posted_.wait(lock, [this] { return job_ != nullptr && job_->next < job_->count; });
      Job& job = *job_;
      ++working_;
      lock.unlock();
      job.work();
      lock.lock();
      if (--working_ == 0) finished_.notify_one();
    }
  }

  std::mutex mutex_;
  std::condition_variable posted_;
  std::condition_variable finished_;
  Job* job_ = nullptr;
  int working_ = 0;
  bool busy_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace

int thread_count() {
  static const int count = [] {
    constexpr long kMostThreads = 1024;
    if (const char* setting = std::getenv("QUAVER_THREADS")) {
      return static_cast<int>(std::clamp(std::strtol(setting, nullptr, 10), 1L, kMostThreads));
    }
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
  }();
  return count;
}

void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body) {
  Job job{count, std::max<int64_t>(grain, 1), body};
  if (count <= job.grain) {
    job.work();
  } else {
    // Never destroyed: its threads must outlive every static that may call this at exit.
    static Pool* const pool = new Pool;
    pool->run(job);
  }
  if (job.failure) std::rethrow_exception(job.failure);
}

}  // namespace quaver
