#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "engine/data/notes.h"

namespace quaver {

// What the documents of a corpus come to as samples.
struct SampleTally {
  SampleTally& operator+=(const SampleTally& other);

  int64_t tokens = 0;
  int64_t answer_tokens = 0;     // those of them that may be targets: all of plain text
  int64_t cut = 0, dropped = 0;  // examples
};

// What a run reads.
struct DataAccount {
  struct Part {
    std::vector<std::filesystem::path> files;
    std::vector<std::string> choices;  // a line for each folder or glob: what it took and what it left
    data::Notes notes;
    SampleTally tally;
  };

  Part training;    // with the end that is held out, if there are no validation files
  Part validation;  // of data.validation
};

class Dataset;
struct Config;

// Logs the files taken and left, the fields used, the counts, and the `epochs` that the run makes.
void log_account(const Dataset& dataset, const Config& config, double epochs);

}  // namespace quaver
