#include "engine/data/tokenize.h"

#include <algorithm>
#include <chrono>
#include <ostream>
#include <utility>

#include "core/log.h"
#include "core/parallel.h"
#include "core/units.h"
#include "engine/config/spelling.h"
#include "engine/data/document_encoder.h"
#include "engine/data/file_formats.h"
#include "engine/data/record_file.h"
#include "engine/data/shard.h"
#include "engine/data/text_pieces.h"
#include "engine/io/compressed.h"

namespace quaver {
namespace data {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kPiecesPerThread = 8;

struct Job {
  bool has_records = false;
  RecordLines lines;  // of text, only the file's name
  TextPiece piece;

  EncodedDocuments documents;
  std::optional<int64_t> first_plain_line, first_prompt_line;
  std::string error;  // kept, so that the earliest is the one reported
};

std::string_view take_line(std::string_view& rest) {
  const std::string_view line = rest.substr(0, rest.find('\n'));
  rest.remove_prefix(std::min(line.size() + 1, rest.size()));
  return line;
}

// Whether the first lines are each a JSON object, or the start of an array of them.
bool looks_like_records(std::string_view text) {
  text = config::trim(text);
  if (text.starts_with('[')) {
    text = config::trim(text.substr(1));
    return text.starts_with('{') && config::trim(text.substr(1)).starts_with('"');
  }
  constexpr int kTellingLines = 8;
  int objects = 0;
  while (!text.empty() && objects < kTellingLines) {
    const std::string_view line = config::trim(take_line(text));
    // The ends of a part of a file may be cut anywhere.
    if (line.starts_with("{\"") && (line.ends_with('}') || text.empty())) {
      ++objects;
    } else if (!line.empty() && (objects > 0 || !line.ends_with('}'))) {
      return false;
    }
  }
  return objects > 0;
}

// Gathers pieces, encodes them on all threads and writes them in order.
class Pipeline {
 public:
  Pipeline(const Tokenizer& tokenizer, const fs::path& shard, const TokenizeOptions& options)
      : encoder_(tokenizer, options.data, options.task.value_or(likely_task(tokenizer))),
        options_(options),
        shard_(shard),
        header_{.vocab = static_cast<uint32_t>(tokenizer.vocab_size()),
                .tokenizer = tokenizer.fingerprint(),
                .source_stamp = options.source_stamp} {}

  const Notes& notes() const { return notes_; }

  void add(Job job) {
    jobs_.push_back(std::move(job));
    if (jobs_.size() >= kPiecesPerThread * thread_count()) flush();
  }

  // The shard's header, or nothing if no document had a token.
  std::optional<ShardHeader> finish() {
    flush();
    if (!writer_ || writer_->header().tokens == 0) return std::nullopt;
    writer_->commit();
    return writer_->header();
  }

 private:
  void flush() {
    parallel_for(std::ssize(jobs_), 1, [&](int64_t index, int64_t /*last*/) {
      Job& job = jobs_[index];
      job.has_records ? encode_records(job) : encode_text(job);
    });
    for (const Job& job : jobs_) write(job);
    jobs_.clear();
  }

  void encode_text(Job& job) const {
    TextPiece& piece = job.piece;
    if (piece.is_first && looks_like_records(piece.text))
      Notes::add_name(job.documents.notes.records_as_prose, job.lines.file);
    encoder_.add_text(std::move(piece.text), piece.is_first, piece.is_last, job.documents);
    job.first_plain_line = 1;
  }

  void encode_records(Job& job) const {
    job.documents.tokens.reserve(job.lines.text.size());
    const auto encode = [&](RecordFields& fields, int64_t number) {
      Record record = read_record(fields, encoder_.has_template());
      auto& first_line = record.kind == Record::Kind::text ? job.first_plain_line : job.first_prompt_line;
      encoder_.add_record(std::move(record), job.documents);
      first_line = first_line.value_or(number);
    };
    try {
      visit_records(job.lines, options_.data, job.documents.notes, encode);
    } catch (const InputError& error) {
      job.error = error.what();
    }
  }

  void write(const Job& job) {
    if (!job.error.empty()) throw InputError("{}", job.error);
    notes_.merge(job.documents.notes);
    if (!job.first_plain_line && !job.first_prompt_line) return;
    if (!writer_) {
      header_.has_prompts =
          job.first_prompt_line.value_or(INT64_MAX) < job.first_plain_line.value_or(INT64_MAX);
      create_folder(shard_.parent_path());
      writer_.emplace(shard_, header_);
    }
    const bool has_prompts = header_.has_prompts == 1;
    if (const auto stray = has_prompts ? job.first_plain_line : job.first_prompt_line) {
      throw InputError(
          "{}: {}; keep the two kinds in separate files and shards", job.lines.place(*stray),
          has_prompts ? "plain text follows prompts with answers" : "a prompt follows plain text");
    }
    writer_->append(job.documents.tokens, job.documents.starts);
    if (options_.ids != nullptr) print(job);
  }

  void print(const Job& job) {
    const EncodedDocuments& documents = job.documents;
    auto start = documents.starts.begin();
    auto added = documents.added.begin();
    std::string text;
    for (int64_t i = 0; i <= std::ssize(documents.tokens); ++i) {
      for (; start != documents.starts.end() && *start == i; ++start) {
        if (start != documents.starts.begin()) text += '\n';
        is_inside_line_ = false;
      }
      if (added != documents.added.end() && *added == i) {
        ++added;
      } else if (i < std::ssize(documents.tokens)) {
        if (std::exchange(is_inside_line_, true)) text += ' ';
        text += std::to_string(documents.tokens[i] & ~kPromptBit);
      }
    }
    if (job.has_records ? !documents.starts.empty() : job.piece.is_last) text += '\n';
    *options_.ids << text;
  }

  DocumentEncoder encoder_;
  const TokenizeOptions& options_;
  fs::path shard_;
  ShardHeader header_;
  std::optional<ShardWriter> writer_;  // opened once the first document shows the shard's kind
  std::vector<Job> jobs_;
  Notes notes_;
  bool is_inside_line_ = false;
};

// The total size of `inputs`, having checked that they are text and that `shard` is none of them.
int64_t check_inputs(const std::vector<fs::path>& inputs, const fs::path& shard) {
  std::error_code error;
  if (!shard.has_filename() || (fs::exists(shard, error) && !fs::is_regular_file(shard, error))) {
    throw InputError("{}: a shard must be a regular file", shard.string());
  }
  int64_t bytes = 0;
  for (const fs::path& input : inputs) {
    if (fs::equivalent(input, shard, error))
      throw InputError("{}: the shard would replace its own input", shard.string());
    if (kind_of(input) == FileKind::tokens)
      throw InputError("{}: this file holds tokens already", input.string());
    const auto size = fs::file_size(input, error);
    if (!error) bytes += static_cast<int64_t>(size);
  }
  return bytes;
}

}  // namespace
}  // namespace data

TokenizeResult tokenize_files(const std::vector<std::filesystem::path>& inputs, const Tokenizer& tokenizer,
                              const std::filesystem::path& shard, const TokenizeOptions& options) {
  if (inputs.empty()) throw InputError("there are no files to tokenize");
  const int64_t total_bytes = data::check_inputs(inputs, shard);
  const auto quiet_until = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  data::Pipeline pipeline(tokenizer, shard, options);
  const std::vector<std::string> fields = data::fields_of_records();
  int64_t bytes_read = 0;
  for (const std::filesystem::path& input : inputs) {
    const auto add = [&](data::Job job, int64_t bytes_of_file) {
      pipeline.add(std::move(job));
      if (std::chrono::steady_clock::now() < quiet_until) return;
      log::progress(fmt::format("tokenizing {}: {} of {}", input.filename().string(),
                                format_bytes(bytes_read + bytes_of_file), format_bytes(total_bytes)));
    };
    if (data::kind_of(input) == data::FileKind::records) {
      const auto file = data::open_records(input, options.data, fields);
      while (auto lines = file->next())
        add({.has_records = true, .lines = *std::move(lines)}, file->bytes_read());
      bytes_read += file->bytes_read();
    } else {
      data::TextPieces pieces(TextReader(unpacked_source(input), input.string()), tokenizer);
      while (auto piece = pieces.next())
        add({.lines = {.file = input.string()}, .piece = *std::move(piece)}, pieces.bytes_read());
      bytes_read += pieces.bytes_read();
    }
  }
  const std::optional<data::ShardHeader> header = pipeline.finish();
  const data::Notes& notes = pipeline.notes();
  if (!header && notes.bad_records > 0)
    throw InputError("no record is left: {} are bad, first {}", notes.bad_records,
                     notes.first_bad_records[0]);
  if (!header) throw InputError("{}: the file is empty: it has no text", inputs.front().string());
  return {static_cast<int64_t>(header->documents), static_cast<int64_t>(header->tokens), bytes_read, notes};
}

}  // namespace quaver
