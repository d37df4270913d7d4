#pragma once

#include <map>

#include "engine/config/schema.h"

namespace quaver::config {

// The settings that a user gave, by the schema's name for each, after later layers replaced earlier ones.
class Given {
 public:
  // Throws InputError for a key that `schema` lacks, or that one layer gives twice.
  Given(const std::vector<Layer>& layers, const Schema& schema, std::filesystem::path file);

  const Setting* find(const std::string& name) const;

  // Throws InputError at the place of the first of `names` that was given, or else with the file alone.
  [[noreturn]] void fail(std::initializer_list<const char*> names, std::string_view cause) const;

 private:
  std::filesystem::path file_;
  std::map<std::string, Setting> settings_;
};

}  // namespace quaver::config
