#include "engine/data/shard.h"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>
#include <vector>

namespace quaver::data {
namespace {

constexpr int64_t kHeaderBytes = sizeof(ShardHeader);

[[noreturn]] void fail_index(const std::filesystem::path& path) {
  throw Error("{}: cannot write the document index: {}", path.string(),
              std::generic_category().message(errno));
}

template <typename Narrow>
void write_narrowed(OutputFile& file, std::span<const uint32_t> tokens) {
  const std::vector<Narrow> narrow(tokens.begin(), tokens.end());
  file.write(std::as_bytes(std::span(narrow)));
}

}  // namespace

bool is_shard(std::string_view file) {
  return file.size() >= sizeof(uint64_t) && number_at<uint64_t>(file, 0) == ShardHeader::kMagic;
}

ShardHeader read_shard_header(std::string_view file, const std::string& name) {
  if (!is_shard(file)) throw InputError("{}: this is not a Quaver token shard", name);
  if (std::ssize(file) < kHeaderBytes) throw InputError("{}: the shard ends inside its header", name);
  const auto header = number_at<ShardHeader>(file, 0);
  if (header.version != ShardHeader::kVersion) {
    throw InputError("{}: a token shard of version {}; this Quaver reads version {}", name, header.version,
                     ShardHeader::kVersion);
  }
  const uint32_t width = header.token_bytes;
  if (header.has_prompts > 1 || (width != 4 && (header.has_prompts == 1 || (width != 1 && width != 2)))) {
    throw InputError("{}: the header is damaged: {} bytes a token, prompt flag {}", name, width,
                     header.has_prompts);
  }
  if (header.tokens > file.size() || header.documents > file.size() ||
      kHeaderBytes + header.tokens * width + header.documents * sizeof(uint64_t) != file.size()) {
    throw InputError(
        "{}: its {} bytes are not the {} tokens and {} documents of its header; it is cut or damaged", name,
        file.size(), header.tokens, header.documents);
  }
  return header;
}

TokenView view_shard(std::string_view file, const std::string& name) {
  const ShardHeader header = read_shard_header(file, name);
  const std::string_view tokens = file.substr(kHeaderBytes, header.tokens * header.token_bytes);
  const std::string_view index = file.substr(kHeaderBytes + tokens.size());
  return {.tokens = tokens,
          .width = static_cast<int>(header.token_bytes),
          .has_prompts = header.has_prompts == 1,
          .documents = static_cast<int64_t>(header.documents),
          .document_start = [index](int64_t document) { return number_at<int64_t>(index, 8 * document); },
          .tokenizer = header.tokenizer,
          .tokenizer_vocab = header.vocab};
}

ShardWriter::ShardWriter(const std::filesystem::path& path, const ShardHeader& header)
    : path_(path), header_(header), file_(path) {
  header_.token_bytes = 4;
  if (header.has_prompts == 0 && header.vocab <= 1 << 16)
    header_.token_bytes = header.vocab <= 1 << 8 ? 1 : 2;
  file_.write(std::as_bytes(std::span(&header_, 1)));

  // Beside the shard, because /tmp is often memory.
  std::string name = (path.parent_path() / ".index-XXXXXX").string();
  const int descriptor = mkstemp(name.data());
  if (descriptor < 0) fail_index(path_);
  unlink(name.c_str());
  starts_.reset(fdopen(descriptor, "w+"));
  if (!starts_) fail_index(path_);
}

void ShardWriter::append(std::span<const uint32_t> tokens, std::span<const int64_t> document_starts) {
  for (const int64_t start : document_starts) {
    const uint64_t position = header_.tokens + start;
    if (std::fwrite(&position, sizeof position, 1, starts_.get()) != 1) fail_index(path_);
  }
  switch (header_.token_bytes) {
    case 1: write_narrowed<uint8_t>(file_, tokens); break;
    case 2: write_narrowed<uint16_t>(file_, tokens); break;
    default: file_.write(std::as_bytes(tokens));
  }
  header_.tokens += tokens.size();
  header_.documents += document_starts.size();
}

void ShardWriter::commit() {
  if (std::fseek(starts_.get(), 0, SEEK_SET) != 0) fail_index(path_);
  std::vector<uint64_t> buffer(1 << 13);
  for (uint64_t left = header_.documents; left > 0;) {
    const std::size_t count = std::fread(buffer.data(), sizeof(uint64_t), buffer.size(), starts_.get());
    if (count == 0) fail_index(path_);
    file_.write(std::as_bytes(std::span(buffer).first(count)));
    left -= count;
  }
  file_.write_at(0, std::as_bytes(std::span(&header_, 1)));
  file_.commit();
}

}  // namespace quaver::data
