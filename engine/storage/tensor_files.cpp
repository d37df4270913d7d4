#include "engine/storage/tensor_files.h"

#include <algorithm>
#include <charconv>

#include "core/convert.h"
#include "core/error.h"
#include "engine/storage/frozen_files.h"

namespace quaver {
namespace {

namespace fs = std::filesystem;

constexpr char kPieceMark = '@';

// The count that `text` starts with, or 0.
int64_t leading_count(std::string_view text) {
  int64_t count = 0;
  std::from_chars(text.data(), text.data() + text.size(), count);
  return std::max<int64_t>(count, 0);
}

bool is_file_of_a_rank(const std::string& name, const std::string& file) {
  const auto rank = static_cast<int>(leading_count(std::string_view(name).substr(name.rfind('-') + 1)));
  return name == file_of_rank(file, rank);
}

// Follows pieces through bands of rows, from the top and each from the left.
class Tiling {
 public:
  // Whether `next` goes on from the pieces so far.
  bool add(const Block& next) {
    if (next.first_row == band_.first_row && next.first_col == band_.cols && next.rows == band_.rows) {
      band_.cols += next.cols;
    } else if (next.first_col == 0 && next.first_row == rows() && is_whole()) {
      band_ = next;
    } else {
      return false;
    }
    if (band_.first_row == 0) cols_ = band_.cols;
    return true;
  }
  bool is_whole() const { return band_.cols == cols_; }
  int64_t rows() const { return band_.first_row + band_.rows; }
  int64_t cols() const { return cols_; }

 private:
  Block band_{0, 0, 0, 0};
  int64_t cols_ = 0;  // of the first band
};

}  // namespace

std::string file_of_rank(const std::string& file, int rank) {
  return fmt::format("{}-{}{}", fs::path(file).stem().string(), rank, fs::path(file).extension().string());
}

std::string piece_name(const std::string& tensor, int64_t first_row, int64_t first_col) {
  return fmt::format("{}{}{},{}", tensor, kPieceMark, first_row, first_col);
}

PiecePlace place_of_piece(const std::string& name) {
  const std::size_t mark = name.find(kPieceMark);
  if (mark == std::string::npos) return {name};
  return {name.substr(0, mark), leading_count(std::string_view(name).substr(mark + 1)),
          leading_count(std::string_view(name).substr(name.rfind(',') + 1))};
}

void StoredTensor::for_each_run(const Block& block,
                                const std::function<void(std::span<const std::byte>, int64_t)>& body) const {
  const int64_t width = size_of(dtype);
  for (const auto& [file, place, bytes] : pieces) {
    const int64_t top = std::max(block.first_row, place.first_row);
    const int64_t bottom = std::min(block.first_row + block.rows, place.first_row + place.rows);
    const int64_t left = std::max(block.first_col, place.first_col);
    const int64_t cols = std::min(block.first_col + block.cols, place.first_col + place.cols) - left;
    if (top >= bottom || cols <= 0) continue;
    const int64_t rows_a_run = cols == block.cols && cols == place.cols ? bottom - top : 1;
    for (int64_t row = top; row < bottom; row += rows_a_run) {
      const int64_t source = (row - place.first_row) * place.cols + left - place.first_col;
      body(bytes.subspan(source * width, rows_a_run * cols * width),
           (row - block.first_row) * block.cols + left - block.first_col);
    }
    file.release_pages();
  }
}

std::vector<std::byte> StoredTensor::read(const Block& block) const {
  std::vector<std::byte> bytes(block.rows * block.cols * size_of(dtype));
  for_each_run(block, [&](std::span<const std::byte> run, int64_t first) {
    std::ranges::copy(run, bytes.begin() + first * size_of(dtype));
  });
  return bytes;
}

std::vector<float> StoredTensor::read_floats(const Block& block) const {
  std::vector<float> values(block.rows * block.cols);
  for_each_run(block, [&](std::span<const std::byte> run, int64_t first) {
    decode(run.data(), dtype, std::span(values).subspan(first, run.size() / size_of(dtype)));
  });
  return values;
}

TensorFiles::TensorFiles(const fs::path& path) : path_(path) { add(path, false); }

TensorFiles::TensorFiles(const Checkpoint& checkpoint, const std::string& file) : path_(checkpoint.folder) {
  add_file_or_shares(checkpoint, file);
  if (file == "model.safetensors" && std::ranges::any_of(checkpoint.files, is_frozen_file)) {
    add_file_or_shares(checkpoint, kFrozenFile);
    path_ = checkpoint.folder;
  }
  for (auto& [name, entries] : entries_)
    std::ranges::sort(entries, {},
                      [](const Entry& entry) { return std::pair(entry.first_row, entry.first_col); });
}

void TensorFiles::add_file_or_shares(const Checkpoint& checkpoint, const std::string& file) {
  const auto of_a_rank = [&](const std::string& name) { return is_file_of_a_rank(name, file); };
  if (std::ranges::none_of(checkpoint.files, of_a_rank)) {
    path_ = checkpoint.file(file);
    add(path_, false);
  }
  for (const std::string& name : checkpoint.files) {
    if (of_a_rank(name)) add(checkpoint.file(name), true);
  }
}

void TensorFiles::add(const fs::path& path, bool has_pieces) {
  const SafetensorsFile file(path);
  for (const std::string& name : file.names()) {
    const PiecePlace piece = has_pieces ? place_of_piece(name) : PiecePlace{name};
    if (name != piece.tensor && name != piece_name(piece.tensor, piece.first_row, piece.first_col))
      throw InputError("{}: the name {:.200} must end in {}ROW,COLUMN", path.string(), name, kPieceMark);
    entries_[piece.tensor].push_back({file, path, name, piece.first_row, piece.first_col});
  }
}

std::vector<std::string> TensorFiles::names() const {
  std::vector<std::string> names;
  names.reserve(entries_.size());
  for (const auto& [name, entries] : entries_) names.push_back(name);
  return names;
}

StoredTensor TensorFiles::tensor(const std::string& name) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) throw InputError("{}: tensor {} is missing", path_, name);
  StoredTensor whole;
  Tiling all;
  for (const Entry& entry : found->second) {
    const NamedTensor piece = entry.file.tensor(entry.name);
    const std::size_t axes = piece.shape.size();
    const Block place{entry.first_row, axes > 0 ? piece.shape[0] : 1, entry.first_col,
                      axes > 1 ? piece.shape[1] : 1};
    bool fits = false;
    if (whole.pieces.empty()) {
      whole = {entry.path, piece.dtype, piece.shape};
      fits = all.add(place);
    } else if (piece.dtype == whole.dtype && axes == whole.shape.size() && !piece.bytes.empty()) {
      fits = (axes == 2 || (axes == 1 && place.first_col == 0)) && all.add(place);
    }
    if (!fits || (&entry == &found->second.back() && !all.is_whole())) {
      throw InputError(
          "{}: {:.200} does not fit the tensor's other pieces: they overlap, leave a gap, or differ in type "
          "or shape",
          entry.path, entry.name);
    }
    whole.pieces.push_back({entry.file, place, piece.bytes});
  }
  if (!whole.shape.empty()) whole.shape[0] = all.rows();
  if (whole.shape.size() > 1) whole.shape[1] = all.cols();
  return whole;
}

}  // namespace quaver
