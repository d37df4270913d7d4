#pragma once

#include <vector>

#include "engine/io/file.h"

namespace quaver::data {

// A run of tokens in a corpus.
struct Range {
  int64_t first = 0;
  int64_t size = 0;

  int64_t last() const { return first + size; }
};

// A list of any length in constant memory: all but its end lies in a temporary file with no name.
// Several threads may read it at once.
class RangeList {
 public:
  void push_back(const Range& range);
  int64_t size() const { return stored_ + std::ssize(end_); }
  Range operator[](int64_t index) const;

 private:
  Descriptor file_;
  int64_t stored_ = 0;  // in the file
  std::vector<Range> end_;
};

}  // namespace quaver::data
