#include "params/gradient_hooks.h"

#include <utility>

#include "core/error.h"
#include "params/parameter.h"

namespace quaver {

GradientHooks::Handle GradientHooks::add(const Parameter& parameter, Hook hook) {
  entries_.push_back({next_handle_, &parameter, std::move(hook)});
  return next_handle_++;
}

void GradientHooks::remove(Handle handle) {
  entries_.remove_if([&](const Entry& entry) { return entry.handle == handle; });
}

void GradientHooks::announce(const std::function<void()>& pass) {
  announced_.clear();
  open_ = nullptr;
  announcing_ = true;
  pass();
  announcing_ = false;
  ready(open_);
  for (const Entry& entry : entries_) ready(entry.parameter);
}

void GradientHooks::writing(const Parameter& matrix) {
  if (!announcing_ || &matrix == open_) return;
  if (announced_.contains(&matrix))
    throw Error("the gradient of {} is written after it was ready", matrix.name);
  ready(std::exchange(open_, matrix.gemm_only() ? &matrix : nullptr));
}

void GradientHooks::ready(const Parameter* parameter) {
  if (parameter == nullptr || !parameter->trainable || !announced_.insert(parameter).second) return;
  for (const Entry& entry : entries_) {
    if (entry.parameter == parameter) entry.hook(*parameter);
  }
}

}  // namespace quaver
