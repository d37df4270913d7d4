#pragma once

#include "engine/config/config.h"
#include "engine/data/account.h"
#include "engine/storage/progress.h"

namespace quaver {

// A Progress at step 0, with the fingerprints of a run's data files and its evaluations' yardstick.
Progress fingerprint_data(const Config& config, const DataAccount& account);

// A line for each file that is changed, new or gone. One that has only moved is none of these.
std::vector<std::string> changed_files(const std::vector<DataFingerprint>& before,
                                       const std::vector<DataFingerprint>& now);

}  // namespace quaver
