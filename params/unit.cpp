#include "params/unit.h"

#include "params/parameter.h"

namespace quaver {

void Unit::acquire() {
  if (exchange_ != nullptr) exchange_->acquire(*this);
  acquired_ = true;
}

void Unit::release() {
  acquired_ = false;
  if (exchange_ != nullptr) exchange_->release(*this);
}

// From the last to the first, as the backward pass met them.
void Unit::ready() const {
  for (std::size_t i = members_.size(); i-- > 0;) members_[i]->gradient_ready();
}

}  // namespace quaver
