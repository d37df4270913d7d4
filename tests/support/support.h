#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "core/log.h"

namespace quaver::test {

// A path inside the checkout.
std::filesystem::path source_path(const std::filesystem::path& relative);

// A corpus from QUAVER_TEST_DATA, or else ../shared/data beside the checkout. Empty if it is absent.
std::optional<std::filesystem::path> shared_data(const std::string& name);

std::string read_file(const std::filesystem::path& path);

// The message of the InputError that `action` throws. The test fails if it throws none.
std::string input_error_of(const std::function<void()>& action);

// A fresh folder, removed with its contents at the end.
class TempFolder {
 public:
  TempFolder();
  ~TempFolder();
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path write(const std::filesystem::path& name, std::string_view contents) const;

 private:
  std::filesystem::path path_;
};

// Collects the log, a message a line, instead of printing it.
class CapturedLog {
 public:
  const std::string& text() const { return text_; }

 private:
  std::string text_;
  log::Redirect redirect_{[this](log::Level, std::string_view message) { text_.append(message) += '\n'; }};
};

}  // namespace quaver::test
