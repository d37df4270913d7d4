#pragma once

#include <cstdint>
#include <functional>

namespace quaver {

// The threads that parallel_for uses: the cores this process may run on, or QUAVER_THREADS.
int thread_count();

// Calls `body(first, last)` for consecutive pieces of [0, count), `grain` long, on all threads. The
// pieces do not depend on the number of threads, so neither do sums taken piece by piece. A call made
// while another is running stays on its own thread. The first exception is rethrown.
void parallel_for(std::int64_t count, std::int64_t grain,
                  const std::function<void(std::int64_t, std::int64_t)>& body);

}  // namespace quaver
