#pragma once

#include <string>

// SIGINT, SIGTERM, SIGUSR1 and SIGHUP ask a training process to stop. A second SIGINT ends it at once.
namespace quaver::stop_signals {

// Until `defer`, there is nothing to save, and a signal ends the process with status 0 and `result` on
// standard output. A process that ignores SIGHUP, as under nohup, goes on doing so.
void catch_them(std::string result);
// From now on a signal is only noted.
void defer();
// The name of the signal that came, or null.
const char* received();
// Gives them back their usual effect.
void release();

}  // namespace quaver::stop_signals
