#include "params/unit.h"

#include "params/parameter.h"

namespace quaver {

// From the last to the first, as the backward pass met them.
void Unit::ready() const {
  for (std::size_t i = members_.size(); i-- > 0;) members_[i]->gradient_ready();
}

}  // namespace quaver
