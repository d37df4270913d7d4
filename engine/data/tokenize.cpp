#include "engine/data/tokenize.h"

#include <algorithm>
#include <chrono>
#include <ostream>

#include "core/log.h"
#include "core/parallel.h"
#include "core/units.h"
#include "engine/config/spelling.h"
#include "engine/data/document_encoder.h"
#include "engine/data/shard.h"
#include "engine/data/text_pieces.h"
#include "engine/data/token_file.h"

namespace quaver {
namespace data {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kPiecesPerThread = 8;

struct Task {
  const fs::path* file;
  bool is_json;
  TextPiece piece;

  EncodedDocuments documents;
  std::optional<int64_t> first_plain_line, first_prompt_line;
  std::string error;  // kept, so that the earliest is the one reported
};

void encode(const DocumentEncoder& encoder, Task& task) {
  if (!task.is_json) {
    encoder.add_text(task.piece.text, task.piece.is_first, task.piece.is_last, task.documents);
    task.first_plain_line = task.piece.first_line;
    return;
  }
  std::string_view rest = task.piece.text;
  for (int64_t number = task.piece.first_line; !rest.empty(); ++number) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    if (config::trim(line).empty()) continue;
    try {
      const Record record = parse_record(line);
      auto& first_line = record.kind == Record::Kind::text ? task.first_plain_line : task.first_prompt_line;
      first_line = first_line.value_or(number);
      encoder.add_record(record, task.documents);
    } catch (const InputError& error) {
      task.error = fmt::format("{}:{}: {}", task.file->string(), number, error.what());
      return;
    }
  }
}

// Gathers pieces, encodes them on all threads and writes them in order.
class Pipeline {
 public:
  Pipeline(const Tokenizer& tokenizer, const fs::path& shard, const TokenizeOptions& options)
      : encoder_(tokenizer, options.chat_format),
        shard_(shard),
        ids_(options.ids),
        header_{.vocab = static_cast<uint32_t>(tokenizer.vocab_size()),
                .tokenizer = tokenizer.fingerprint(),
                .source_stamp = options.source_stamp} {}

  void add(Task task) {
    tasks_.push_back(std::move(task));
    if (tasks_.size() >= kPiecesPerThread * thread_count()) flush();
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
    parallel_for(std::ssize(tasks_), 1,
                 [&](int64_t index, int64_t /*last*/) { encode(encoder_, tasks_[index]); });
    for (const Task& task : tasks_) write(task);
    tasks_.clear();
  }

  void write(const Task& task) {
    if (!task.error.empty()) throw InputError("{}", task.error);
    if (!task.first_plain_line && !task.first_prompt_line) return;
    if (!writer_) {
      header_.has_prompts =
          task.first_prompt_line.value_or(INT64_MAX) < task.first_plain_line.value_or(INT64_MAX);
      create_folder(shard_.parent_path());
      writer_.emplace(shard_, header_);
    }
    const bool has_prompts = header_.has_prompts == 1;
    if (const auto stray = has_prompts ? task.first_plain_line : task.first_prompt_line) {
      throw InputError(
          "{}:{}: {}; keep the two kinds in separate files and shards", task.file->string(), *stray,
          has_prompts ? "plain text follows prompts with answers" : "a prompt follows plain text");
    }
    writer_->append(task.documents.tokens, task.documents.starts);
    if (ids_ != nullptr) print(task);
  }

  void print(const Task& task) {
    const auto& [tokens, starts] = task.documents;
    const bool is_plain = header_.has_prompts == 0;
    std::string text;
    const auto print_run = [&](std::span<const uint32_t> run, bool opens, bool closes) {
      if (is_plain && opens) run = run.subspan(encoder_.opening_size());
      if (is_plain && closes) run = run.first(run.size() - encoder_.closing_size(task.is_json));
      for (const uint32_t token : run) {
        if (std::exchange(is_inside_line_, true)) text += ' ';
        text += std::to_string(token & ~kPromptBit);
      }
      if (closes) text += '\n';
      is_inside_line_ = is_inside_line_ && !closes;
    };
    if (!task.is_json) print_run(tokens, task.piece.is_first, task.piece.is_last);
    for (std::size_t i = 0; task.is_json && i < starts.size(); ++i) {
      const int64_t end = i + 1 < starts.size() ? starts[i + 1] : std::ssize(tokens);
      print_run(std::span(tokens).subspan(starts[i], end - starts[i]), true, true);
    }
    *ids_ << text;
  }

  DocumentEncoder encoder_;
  fs::path shard_;
  std::ostream* ids_;
  ShardHeader header_;
  std::optional<ShardWriter> writer_;  // opened once the first document shows the shard's kind
  std::vector<Task> tasks_;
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
  int64_t bytes_read = 0;
  for (const std::filesystem::path& input : inputs) {
    const bool is_json = data::kind_of(input) == data::FileKind::json_lines;
    data::TextPieces pieces(input, is_json, tokenizer);
    while (std::optional<data::TextPiece> piece = pieces.next()) {
      pipeline.add({&input, is_json, *std::move(piece)});
      if (std::chrono::steady_clock::now() < quiet_until) continue;
      log::progress(fmt::format("tokenizing {}: {} of {}", input.filename().string(),
                                format_bytes(bytes_read + pieces.bytes_read()), format_bytes(total_bytes)));
    }
    bytes_read += pieces.bytes_read();
  }
  const std::optional<data::ShardHeader> header = pipeline.finish();
  if (!header) throw InputError("{}: the file is empty: it has no text", inputs.front().string());
  return {static_cast<int64_t>(header->documents), static_cast<int64_t>(header->tokens), bytes_read};
}

}  // namespace quaver
