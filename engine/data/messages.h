#pragma once

#include "engine/data/record.h"

namespace quaver::data {

// The messages of `list`, which is used up, under the names that chat templates expect.
std::vector<Message> take_messages(JsonTree& list, Notes& notes);

}  // namespace quaver::data
