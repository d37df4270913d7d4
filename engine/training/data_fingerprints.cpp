#include "engine/training/data_fingerprints.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <span>

#include "engine/io/file.h"
#include "engine/storage/checksum.h"

namespace quaver {
namespace {

using Fingerprints = std::vector<DataFingerprint>;

// Of a large file, evenly spread blocks stand for the whole: the first, the last and those between.
DataFingerprint fingerprint_of(const std::filesystem::path& path) {
  constexpr int64_t kMostBlocks = 256;
  constexpr int64_t kBlockBytes = 1 << 16;
  const MappedFile file(path);
  Checksum checksum;
  const bool is_whole = file.size() <= kMostBlocks * kBlockBytes;
  const int64_t blocks = is_whole ? ceil_div(file.size(), kBlockBytes) : kMostBlocks;
  for (int64_t block = 0; block < blocks; ++block) {
    const int64_t first = is_whole ? block * kBlockBytes : (file.size() - kBlockBytes) * block / (blocks - 1);
    checksum.add(file.bytes().subspan(first, std::min(kBlockBytes, file.size() - first)));
    file.release_pages();
  }
  return {path.string(), file.size(), checksum.value()};
}

DataFingerprint summary_of(std::span<const DataFingerprint> files, std::string name) {
  Checksum checksum;
  int64_t bytes = 0;
  for (const DataFingerprint& file : files) {
    checksum.add(std::as_bytes(std::span(&file.checksum, 1)));
    bytes += file.bytes;
  }
  return {std::move(name), bytes, checksum.value()};
}

Fingerprints fingerprints_of(const std::vector<std::filesystem::path>& paths, const char* key) {
  constexpr std::size_t kMostListed = 2048;
  Fingerprints files;
  for (const std::filesystem::path& path : paths) files.push_back(fingerprint_of(path));
  if (files.size() > kMostListed) {
    const DataFingerprint rest = summary_of(std::span(files).subspan(kMostListed),
                                            fmt::format("a file of {} after its first {}", key, kMostListed));
    files.resize(kMostListed);
    files.push_back(rest);
  }
  return files;
}

}  // namespace

Progress fingerprint_data(const Config& config, const DataAccount& account) {
  const DataConfig& data = config.data;
  Progress progress{.data = fingerprints_of(account.training.files, "data.train")};
  const Fingerprints validation = fingerprints_of(account.validation.files, "data.validation");
  const std::string basis = fmt::format(
      "{} {} {} {}", summary_of(validation.empty() ? progress.data : validation, {}).checksum,
      validation.empty() ? data.validation_fraction : 0, config.train.eval_samples, data.mask_rate);
  Checksum yardstick;
  yardstick.add(std::as_bytes(std::span(basis)));
  progress.yardstick = yardstick.value();
  progress.data.insert(progress.data.end(), validation.begin(), validation.end());
  return progress;
}

std::vector<std::string> changed_files(const Fingerprints& before, const Fingerprints& now) {
  const auto content_of = [](const DataFingerprint& file) { return std::pair(file.bytes, file.checksum); };
  // The names of the files of one list whose contents the other lacks.
  const auto only_in = [&](const Fingerprints& files, const Fingerprints& others) {
    std::multiset<std::pair<int64_t, uint64_t>> contents;
    for (const DataFingerprint& file : others) contents.insert(content_of(file));
    std::set<std::string> names;
    for (const DataFingerprint& file : files) {
      if (!contents.extract(content_of(file))) names.insert(file.name);
    }
    return names;
  };
  std::set<std::string> gone = only_in(before, now);
  std::vector<std::string> lines;
  for (const std::string& name : only_in(now, before))
    lines.push_back(fmt::format("{} {}", name, gone.erase(name) > 0 ? "has changed" : "is new"));
  for (const std::string& name : gone) lines.push_back(name + " is no longer read");
  if (lines.empty() && !std::ranges::equal(before, now, {}, content_of, content_of))
    lines.emplace_back("the files come in another order");
  constexpr std::size_t kMostLines = 8;
  if (const std::size_t count = lines.size(); count > kMostLines + 1) {
    lines.resize(kMostLines);
    lines.push_back(fmt::format("and {} more files", count - kMostLines));
  }
  return lines;
}

}  // namespace quaver
