#pragma once

#include "distributed/communicator.h"
#include "distributed/link_model.h"

namespace quaver {

// Communicators for ranks that do not exist, all on one device. A collective takes the time, the
// multiprocessors and the memory traffic that `links` gives it, and they hold `reserved_bytes` as NCCL would.
//
// The results are wrong, but of the usual size, since a GPU is faster on zeros. A sum is this rank's term, a
// piece from another rank is a copy of this rank's own, and what is broadcast or sent to it is noise.
Connect connect_stand_ins(const LinkModel& links, int64_t reserved_bytes);

}  // namespace quaver
