#include "engine/data/token_cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "core/log.h"
#include "core/random.h"
#include "engine/data/document_encoder.h"
#include "engine/data/shard.h"
#include "engine/data/tokenize.h"

namespace quaver::data {
namespace {

namespace fs = std::filesystem;

// Less than this is tokenized in about a second, which is not worth leaving a file behind for.
constexpr int64_t kLeastCachedBytes = 4 << 20;
// Rises whenever the same text and tokenizer would give another shard.
constexpr uint64_t kEncodingVersion = 2;

struct Identity {
  uint64_t entry = 0;  // which files, read how: it names the shard
  uint64_t stamp = 0;  // their present state: a change replaces the shard
  int64_t bytes = 0;
};

uint64_t mixed(uint64_t hash, std::string_view text) {
  for (const char letter : text) hash = random_u64(hash, 0, static_cast<uint8_t>(letter));
  return random_u64(hash, 1, text.size());
}

Identity identify(const std::vector<fs::path>& files, uint64_t recipe) {
  Identity identity{.entry = random_u64(recipe, 0, kEncodingVersion)};
  for (const fs::path& file : files) {
    struct stat status {};
    if (stat(file.c_str(), &status) != 0)
      throw InputError("{}: {}", file.string(), std::generic_category().message(errno));
    if (!S_ISREG(status.st_mode))
      throw InputError("{}: data must be a regular file, which can be read again", file.string());
    identity.entry = mixed(identity.entry, file.native());
    // The change time also moves when a tool restores the modification time.
    for (const timespec& time : {status.st_mtim, status.st_ctim}) {
      identity.stamp = random_u64(identity.stamp ^ status.st_size, time.tv_sec, time.tv_nsec);
    }
    identity.bytes += status.st_size;
  }
  return identity;
}

// Empty if the user has no cache folder that can be written.
std::optional<fs::path> default_cache() {
  const char* cache_home = std::getenv("XDG_CACHE_HOME");
  const char* home = std::getenv("HOME");
  fs::path folder = cache_home != nullptr ? cache_home : "";
  if (folder.empty() && home != nullptr) folder = fs::path(home) / ".cache";
  if (!folder.is_absolute()) return std::nullopt;
  folder /= "quaver/tokens";
  std::error_code ignored;
  fs::create_directories(folder, ignored);
  return access(folder.c_str(), W_OK) == 0 ? std::optional(folder) : std::nullopt;
}

// The notes of a cache entry, if it is whole and current. They are written last, and named by the stamp.
fs::path notes_file(const fs::path& shard, uint64_t stamp) {
  return shard.parent_path() / fmt::format("notes-{:016x}.json", stamp);
}

std::optional<Notes> current_notes(const fs::path& shard, uint64_t stamp) {
  constexpr int64_t kMostNotesBytes = 16 << 20;
  try {
    if (read_shard_header(MappedFile(shard).text(), shard.string()).source_stamp != stamp)
      return std::nullopt;
    return Notes::from_json(read_whole_file(notes_file(shard, stamp), kMostNotesBytes));
  } catch (const InputError&) {
    return std::nullopt;  // absent or damaged, and about to be written again
  }
}

void remove_old_notes(const fs::path& current) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(current.parent_path(), ignored)) {
    if (entry.path().extension() == ".json" && entry.path() != current) fs::remove(entry.path(), ignored);
  }
}

// A private folder that goes away with its contents. A file mapped from it stays readable.
class ScratchFolder {
 public:
  ScratchFolder() {
    std::string name = (fs::temp_directory_path() / "quaver-XXXXXX").string();
    if (mkdtemp(name.data()) == nullptr) throw Error("{}: {}", name, std::generic_category().message(errno));
    path_ = name;
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
};

}  // namespace

CachedTokens cached_tokens(const std::vector<fs::path>& files, uint64_t recipe, const DataConfig& data,
                           const IdLimit& limit, const ShardMaker& make) {
  const Identity identity = identify(files, recipe);
  std::string name = files.front().string();
  if (files.size() > 1) name += fmt::format(" and {} more", files.size() - 1);

  std::optional<fs::path> cache = data.cache;
  if (!cache && identity.bytes >= kLeastCachedBytes) {
    cache = default_cache();
    if (!cache)
      log::warn("{}: there is no cache folder to write to, so every start tokenizes it; set data.cache",
                name);
  }
  if (!cache) {
    const ScratchFolder scratch;
    const fs::path shard = scratch.path() / "tokens.tok";
    Notes notes = make(shard, identity.stamp);
    return {{shard, data.token_bytes, limit, name}, std::move(notes)};
  }

  const fs::path folder = *cache / fmt::format("{:016x}", identity.entry);
  const fs::path shard = folder / "tokens.tok";
  std::optional<Notes> notes = current_notes(shard, identity.stamp);
  if (!notes) {
    create_folder(folder);
    // The lock only saves work. Where a file system has none, each process writes the same shard atomically.
    const Descriptor lock(open((folder / "lock").c_str(), O_CREAT | O_RDWR | O_CLOEXEC, 0666));
    if (lock && flock(lock.number(), LOCK_EX) == 0) remove_abandoned_files(folder);
    notes = current_notes(shard, identity.stamp);
    if (!notes) {
      notes = make(shard, identity.stamp);
      write_file_atomically(notes_file(shard, identity.stamp), notes->to_json());
      remove_old_notes(notes_file(shard, identity.stamp));
      log::info("{}: its tokens are cached in {}", name, shard.string());
    }
  }
  return {{shard, data.token_bytes, limit, name}, *std::move(notes)};
}

CachedTokens tokens_of_text(const std::vector<fs::path>& files, const Config& config,
                            const Tokenizer& tokenizer, const IdLimit& limit) {
  const DataConfig& data = config.data;
  uint64_t recipe = random_u64(tokenizer.fingerprint(), static_cast<uint64_t>(data.on_bad_record),
                               DocumentEncoder(tokenizer, data, config.model.task).fingerprint());
  for (const auto& [ours, theirs] : data.fields) recipe = mixed(mixed(recipe, ours), theirs);
  return cached_tokens(files, recipe, data, limit, [&](const fs::path& shard, uint64_t stamp) {
    return tokenize_files(files, tokenizer, shard,
                          {.data = data, .task = config.model.task, .source_stamp = stamp})
        .notes;
  });
}

}  // namespace quaver::data
