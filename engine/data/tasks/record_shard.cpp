#include "engine/data/tasks/record_shard.h"

#include <limits>

#include "core/log.h"
#include "core/parallel.h"
#include "engine/data/file_formats.h"
#include "engine/data/record_file.h"
#include "engine/data/shard.h"
#include "params/spec.h"

namespace quaver::data {
namespace {

struct RecordPiece {
  RecordLines lines;
  EncodedDocuments documents;
  std::string error;  // kept, so that the earliest is the one reported
};

std::vector<RecordPiece> encode_next(RecordFile& records, const DataConfig& data,
                                     const RecordEncoder& encoder) {
  std::vector<RecordPiece> pieces;
  while (std::ssize(pieces) < int64_t{4} * thread_count()) {
    std::optional<RecordLines> lines = records.next();
    if (!lines) break;
    pieces.push_back({*std::move(lines)});
  }
  parallel_for(std::ssize(pieces), 1, [&](int64_t index, int64_t /*last*/) {
    RecordPiece& piece = pieces[index];
    try {
      visit_records(piece.lines, data, piece.documents.notes, [&](RecordFields& record, int64_t /*number*/) {
        encoder.encode(record, piece.documents);
      });
    } catch (const InputError& error) {
      piece.error = error.what();
    }
  });
  return pieces;
}

Notes write_record_shard(const std::filesystem::path& file, const DataConfig& data,
                         const RecordEncoder& encoder, ShardWriter& writer) {
  const std::unique_ptr<RecordFile> records = open_records(file, data, encoder.fields);
  Notes notes;
  for (auto pieces = encode_next(*records, data, encoder); !pieces.empty();
       pieces = encode_next(*records, data, encoder)) {
    if (notes.records > 0)
      log::progress(fmt::format("tokenizing {}: {} records", file.filename().string(), notes.records));
    for (const RecordPiece& piece : pieces) {
      if (!piece.error.empty()) throw InputError("{}", piece.error);
      notes.merge(piece.documents.notes);
      writer.append(piece.documents.tokens, piece.documents.starts);
    }
  }
  if (notes.records == 0 && notes.bad_records > 0)
    throw InputError("no record is left: {} are bad, first {}", notes.bad_records,
                     notes.first_bad_records[0]);
  if (notes.records == 0) throw InputError("{}: the file is empty: it has no records", file.string());
  writer.commit();
  return notes;
}

}  // namespace

void require_records(const std::filesystem::path& file) {
  if (kind_of(file) != FileKind::records)
    throw InputError("{}: model.task learns from records, such as JSON Lines, and this file has none",
                     file.string());
}

CachedTokens shard_of_records(const std::filesystem::path& file, const Config& config,
                              const Tokenizer& tokenizer, const RecordEncoder& encoder) {
  require_records(file);
  const DataConfig& data = config.data;
  std::string recipe =
      fmt::format("{} {} {} {} {} {} {}", static_cast<int>(config.model.tuning), config.model.vocab,
                  data.sequence, static_cast<int>(data.on_bad_record), static_cast<int>(data.special_tokens),
                  tokenizer.fingerprint(), encoder.fingerprint);
  for (const auto& [ours, theirs] : data.fields) recipe += fmt::format("\n{}={}", ours, theirs);
  // The tasks check their ids themselves.
  const IdLimit any{std::numeric_limits<int32_t>::max(), "the limit of ids"};
  return cached_tokens(
      {file}, key_for(0, recipe), data, any, [&](const std::filesystem::path& shard, uint64_t stamp) {
        ShardWriter writer(
            shard, {.has_prompts = 1, .vocab = static_cast<uint32_t>(any.count), .source_stamp = stamp});
        return write_record_shard(file, data, encoder, writer);
      });
}

}  // namespace quaver::data
