#include "engine/data/token_formats.h"

#include <algorithm>
#include <charconv>
#include <vector>

#include "core/error.h"

namespace quaver::data {
namespace {

using namespace std::string_view_literals;

constexpr int32_t kLlmcGpt2 = 20240520;
constexpr int32_t kLlmcLlama3 = 20240801;
constexpr int32_t kLlmcEvaluation = 20240522;

void require_header(std::string_view file, int64_t header_bytes, const std::string& name) {
  if (std::ssize(file) < header_bytes) {
    throw InputError("{}: the file ends at byte {}, inside its header of {} bytes", name, file.size(),
                     header_bytes);
  }
}

// The tokens from `offset` to the end of the file, of which the header promises `count`.
std::string_view counted_tokens(std::string_view file, int64_t offset, int64_t count, int width,
                                const std::string& name) {
  const std::string_view tokens = file.substr(offset);
  if (std::ssize(tokens) % width != 0 || std::ssize(tokens) / width != count) {
    throw InputError("{}: the header promises {} tokens of {} bytes, but {} bytes follow it", name, count,
                     width, tokens.size());
  }
  return tokens;
}

// The text between `open` and `close` that follows `key` in a Python dict literal.
std::string_view npy_value(std::string_view header, std::string_view key, std::string_view open,
                           std::string_view close, const std::string& name) {
  constexpr auto kAbsent = std::string_view::npos;
  std::size_t first = header.find(key);
  if (first != kAbsent) first = header.find(':', first);
  if (first != kAbsent) first = header.find_first_not_of(' ', first + 1);
  if (first != kAbsent && !open.empty()) first = open.find(header[first]) == kAbsent ? kAbsent : first + 1;
  const std::size_t last = header.find_first_of(close, first);
  if (last == kAbsent) throw InputError("{}: the .npy header has no plain value for '{}'", name, key);
  return header.substr(first, last - first);
}

std::vector<int64_t> npy_shape(std::string_view header, const std::string& name) {
  std::string_view rest = npy_value(header, "shape", "(", ")", name);
  std::vector<int64_t> shape;
  for (std::size_t first = 0; (first = rest.find_first_not_of(" ,L")) != std::string_view::npos;) {
    rest.remove_prefix(first);
    const auto result = std::from_chars(rest.data(), rest.data() + rest.size(), shape.emplace_back());
    if (result.ec != std::errc{} || shape.back() < 0) {
      throw InputError("{}: the shape in the .npy header is not a tuple of sizes", name);
    }
    rest.remove_prefix(result.ptr - rest.data());
  }
  return shape;
}

}  // namespace

bool is_llmc(std::string_view file) {
  if (file.size() < sizeof(int32_t)) return false;
  const auto magic = number_at<int32_t>(file, 0);
  return magic == kLlmcGpt2 || magic == kLlmcLlama3 || magic == kLlmcEvaluation;
}

TokenView view_llmc(std::string_view file, const std::string& name) {
  constexpr int64_t kLlmcHeaderBytes = 1024;
  require_header(file, kLlmcHeaderBytes, name);
  const auto magic = number_at<int32_t>(file, 0);
  if (magic == kLlmcEvaluation)
    throw InputError("{}: this is an llm.c evaluation file, not a token shard", name);
  const int width = magic == kLlmcGpt2 ? 2 : 4;
  const int32_t known_version = magic == kLlmcGpt2 ? 1 : 7;
  if (const auto version = number_at<int32_t>(file, 4); version != known_version) {
    throw InputError("{}: an llm.c shard of version {}; expected {}", name, version, known_version);
  }
  return {.tokens = counted_tokens(file, kLlmcHeaderBytes, number_at<int32_t>(file, 8), width, name),
          .width = width};
}

bool is_npy(std::string_view file) { return file.starts_with("\x93NUMPY"sv); }

TokenView view_npy(std::string_view file, const std::string& name) {
  if (!is_npy(file)) throw InputError("{}: the file does not start as a .npy file does", name);
  require_header(file, 12, name);
  const int version = number_at<uint8_t>(file, 6);
  if (version < 1 || version > 3) throw InputError("{}: .npy version {}; expected 1, 2 or 3", name, version);
  const int64_t start = version == 1 ? 10 : 12;
  const int64_t length = version == 1 ? number_at<uint16_t>(file, 8) : number_at<uint32_t>(file, 8);
  constexpr int64_t kMostHeaderBytes = 1 << 16;
  if (length > kMostHeaderBytes) {
    throw InputError("{}: a header of {} bytes is above the limit of {}", name, length, kMostHeaderBytes);
  }
  require_header(file, start + length, name);
  const std::string_view header = file.substr(start, length);

  const std::string_view type = npy_value(header, "descr", "'\"", "'\"", name);
  const auto is_one_of = [&](std::size_t at, std::string_view letters) {
    return type.size() == 3 && letters.find(type[at]) != std::string_view::npos;
  };
  if (!is_one_of(0, "<|") || !is_one_of(1, "ui") || !is_one_of(2, "1248")) {
    throw InputError("{}: an array of type '{}'; tokens are little-endian integers, such as '<u2'", name,
                     type.substr(0, 16));
  }
  const std::vector<int64_t> shape = npy_shape(header, name);
  if (shape.empty() || shape.size() > 2) {
    throw InputError("{}: an array of {} dimensions; tokens have 1 or 2", name, shape.size());
  }
  if (shape.size() == 2 && !npy_value(header, "fortran_order", "", ",}", name).starts_with("False")) {
    throw InputError("{}: the array is in Fortran order; save it with numpy.ascontiguousarray", name);
  }
  int64_t count = shape[0];
  if (shape.size() == 2 && __builtin_mul_overflow(shape[0], shape[1], &count)) {
    throw InputError("{}: the shape ({}, {}) is larger than any file", name, shape[0], shape[1]);
  }

  TokenView view{.width = type[2] - '0', .is_signed = type[1] == 'i'};
  view.tokens = counted_tokens(file, start + length, count, view.width, name);
  if (shape.size() == 2 && count > 0) {
    view.documents = shape[0];
    view.document_start = [row = shape[1]](int64_t document) { return document * row; };
  }
  return view;
}

TokenView view_megatron(std::string_view index, std::string_view tokens, const std::string& name) {
  constexpr int64_t kLengths = 34;
  if (!index.starts_with("MMIDIDX\0\0"sv)) throw InputError("{}: this is not a Megatron-LM index", name);
  require_header(index, kLengths, name);
  if (const auto version = number_at<uint64_t>(index, 9); version != 1) {
    throw InputError("{}: a Megatron-LM index of version {}; expected 1", name, version);
  }
  TokenView view{.tokens = tokens};
  const int type = number_at<uint8_t>(index, 17);
  switch (type) {
    case 1:
    case 2: view.width = 1; break;
    case 3:
    case 8: view.width = 2; break;
    case 4: view.width = 4; break;
    case 5: view.width = 8; break;
    default: throw InputError("{}: type code {} at byte 17 is not an integer type", name, type);
  }
  view.is_signed = type != 1 && type != 8;

  const auto sequences = number_at<int64_t>(index, 18);
  const auto boundaries = number_at<int64_t>(index, 26);
  const int64_t size = std::ssize(index);
  const bool are_plausible = sequences >= 0 && sequences < size && boundaries > 0 && boundaries < size;
  const int64_t spare = are_plausible ? size - kLengths - 12 * sequences - 8 * boundaries : -1;
  // A multimodal index has one more byte a sequence.
  if (!are_plausible || (spare != 0 && spare != sequences)) {
    throw InputError("{}: {} sequences and {} document boundaries do not fit its {} bytes", name, sequences,
                     boundaries, size);
  }
  const int64_t offsets = kLengths + 4 * sequences;
  const auto sequence_start = [=, width = view.width](int64_t sequence) {
    if (sequence == sequences) return std::ssize(tokens) / width;
    const auto offset = number_at<int64_t>(index, offsets + 8 * sequence);
    if (offset < 0 || offset > std::ssize(tokens) || offset % width != 0) {
      throw InputError("{}: sequence {} starts at byte {}, where no token of the {}-byte .bin file does",
                       name, sequence, offset, tokens.size());
    }
    return offset / width;
  };
  const int64_t count =
      sequences == 0 ? 0 : sequence_start(sequences - 1) + number_at<int32_t>(index, offsets - 4);
  if (count * view.width != std::ssize(tokens)) {
    throw InputError("{}: it indexes {} bytes of tokens, but the .bin file has {}", name, count * view.width,
                     tokens.size());
  }
  view.documents = boundaries - 1;
  view.document_start = [=](int64_t document) {
    const auto sequence = number_at<int64_t>(index, offsets + 8 * sequences + 8 * document);
    if (sequence < 0 || sequence > sequences) {
      throw InputError("{}: document {} starts at sequence {} of {}", name, document, sequence, sequences);
    }
    return sequence_start(sequence);
  };
  return view;
}

TokenView view_raw(std::string_view file, int width, int64_t vocab, const std::string& name) {
  if (std::ssize(file) % width != 0) {
    throw InputError("{}: {} bytes are not a whole number of {}-byte tokens (data.token_bytes)", name,
                     file.size(), width);
  }
  TokenView view{.tokens = file, .width = width};
  if (width != 2) return view;
  if (vocab > 1 << 16) {
    throw InputError(
        "{}: 2-byte tokens cannot hold a vocabulary of {}; if they are wider, set data.token_bytes: 4", name,
        vocab);
  }
  constexpr int64_t kSniffedPairs = 128;
  bool looks_wider = view.size() >= 2 * kSniffedPairs;
  bool varies = false;
  for (int64_t i = 0; looks_wider && i < kSniffedPairs; ++i) {
    looks_wider = number_at<uint16_t>(file, 4 * i + 2) == 0;
    varies = varies || number_at<uint16_t>(file, 4 * i) != number_at<uint16_t>(file, 0);
  }
  if (looks_wider && varies) {
    throw InputError("{}: read as 2-byte tokens, every second id is 0; set data.token_bytes: 4", name);
  }
  return view;
}

}  // namespace quaver::data
