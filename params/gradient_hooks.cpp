#include "params/gradient_hooks.h"

#include <utility>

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
  announcing_ = true;
  pass();
  for (const Entry& entry : entries_) ready(*entry.parameter);
  announcing_ = false;
  announced_.clear();
}

void GradientHooks::ready(const Parameter& parameter) {
  if (!announcing_ || !parameter.trainable || !announced_.insert(&parameter).second) return;
  for (const Entry& entry : entries_) {
    if (entry.parameter == &parameter) entry.hook(parameter);
  }
}

}  // namespace quaver
