#pragma once

#include <deque>

#include "engine/config/config.h"
#include "engine/config/fields.h"

namespace quaver::config {

constexpr int64_t kMostHeadDim = 256;  // the limit of fused attention

constexpr int64_t kMostWidth = 1 << 24;

// One key of a config: all that reading, writing, resuming and the reference know about it.
struct Key {
  std::string name;
  Field field;
  std::string help;

  std::string other_name;
  std::string default_text;  // if empty, the default is the variable's initial value
  std::function<void()> set_default;
  std::string condition;
  std::function<bool()> condition_holds;
  std::function<void()> after_read;
  bool is_fixed = false;
  std::string rivalry;

  Key& also_named(const char* spelling);
  // The default, which may use any key that comes earlier in the schema.
  Key& otherwise(const char* description, std::function<void()> assign = {});
  Key& by_family() { return otherwise("by family"); }
  // Where `holds` is false, giving the key is an error and it is not written.
  Key& only_with(const char* description, std::function<bool()> holds);
  Key& then(std::function<void()> action);
  // A checkpoint cannot be resumed with another value.
  Key& fixed();
  // Keys that give the same `subject` replace each other, and one file cannot have two.
  Key& one_way_to_give(const char* subject);

  bool applies() const { return !condition_holds || condition_holds(); }
  bool is_written() const { return field.write && applies(); }
};

using Schema = std::deque<Key>;

Key& add(Schema& schema, const char* name, Field field, const char* help);

// Every key, bound to its member of `config`, in the order in which they are resolved.
Schema schema_of(Config& config);

}  // namespace quaver::config
