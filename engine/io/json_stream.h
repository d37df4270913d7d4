#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "engine/io/text.h"

namespace quaver {

// The elements of a JSON array of any size, or JSON values that follow one another, each as one line.
class JsonStream {
 public:
  // `start` is what has been read of `reader`. An element may have at most `most_bytes`.
  JsonStream(TextReader reader, std::string start, std::size_t most_bytes);
  ~JsonStream();

  // Appends the next one, or returns false. Bad syntax is an InputError with the file and the line.
  bool read(std::string& lines);
  std::int64_t bytes_read() const;

 private:
  class Input;
  std::unique_ptr<Input> input_;
  bool is_array_ = false, is_first_ = true, has_ended_ = false;
};

}  // namespace quaver
