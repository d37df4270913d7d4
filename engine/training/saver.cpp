#include "engine/training/saver.h"

#include <algorithm>
#include <chrono>

#include "core/error.h"

namespace quaver {
namespace {

constexpr const char* kShares = "the ranks to write their parts of a checkpoint";

}  // namespace

Saver::Saver(World world, const std::filesystem::path& folder, int64_t keep, bool keeps_best, int64_t bytes)
    : world_(std::move(world)), folder_(folder), bytes_(bytes) {
  if (world_.leads()) writer_.emplace(folder, keep, keeps_best);
}

void Saver::check_room(int64_t saves, int64_t shared_bytes, bool are_written) {
  if (writer_) writer_->check_room(bytes_ - shared_bytes, saves, are_written ? 0 : shared_bytes);
}

std::filesystem::path Saver::folder_of(int64_t step) const { return folder_ / fmt::format("step-{}", step); }

void Saver::trust(const Checkpoint& checkpoint) {
  if (writer_) writer_->trust(checkpoint);
}

std::optional<int64_t> Saver::link_best(int64_t step) {
  return writer_ ? writer_->link_best(step) : std::nullopt;
}

void Saver::save(const std::function<Snapshot()>& take_share) {
  wait();
  world_.meet("the last checkpoint to be written");  // a share may link to its files
  Snapshot share = take_share();
  if (world_.size() == 1) return writer_->save(std::move(share));
  step_ = share.step;
  int64_t linked = 0;
  for (const LinkedFile& file : share.linked_files) linked += file.entry.bytes;
  linked = world_.sum(linked, "the ranks to begin a checkpoint");
  if (writer_) writer_->begin_shared(step_, std::max<int64_t>(bytes_ - linked, 0));
  world_.meet("the first rank to begin a checkpoint");
  share_ = std::async(std::launch::async,
                      [folder = folder_, own = std::move(share)] { return write_share(folder, own); });
}

void Saver::advance() {
  if (share_.valid()) {
    const bool written = share_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    if (world_.sum(written ? 1 : 0, "the step to end") == world_.size()) collect_shares();
  }
  if (writer_ && writer_->idle()) writer_->wait();
}

void Saver::wait() {
  if (share_.valid()) collect_shares();
  if (writer_) writer_->wait();
}

void Saver::collect_shares() {
  std::vector<Manifest::File> files;
  std::string failure;
  try {
    files = share_.get();
  } catch (const Error& error) {
    failure = fmt::format("rank {} could not write its part: {}", world_.rank(), error.what());
  }
  if (!writer_) {
    world_.send_text(failure, 0, kShares);
    return world_.send_text(files.empty() ? "" : format_manifest({step_, files}), 0, kShares);
  }
  for (int rank = 1; rank < world_.size(); ++rank) {
    const std::string their_failure = world_.receive_text(rank, kShares);
    if (failure.empty()) failure = their_failure;
    const std::string list = world_.receive_text(rank, kShares);
    if (list.empty()) continue;
    const Manifest theirs = parse_manifest(list, fmt::format("the files of rank {}", rank));
    files.insert(files.end(), theirs.files.begin(), theirs.files.end());
  }
  if (failure.empty()) return writer_->complete_shared(step_, std::move(files));
  writer_->abandon_shared(step_);
  throw Error("the checkpoint of step {} is not saved, and earlier ones are untouched: {}", step_, failure);
}

}  // namespace quaver
