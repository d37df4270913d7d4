#pragma once

#include <functional>
#include <map>

#include "engine/storage/checkpoint.h"

// Tensors that several ranks have written. Where one process writes "model.safetensors", rank 3 of several
// writes "model-3.safetensors". Each tensor lies whole in one of those files, or in pieces that are named for
// their first row and column: "layers.0.mlp.up.weight@512,0". The pieces of a tensor are cut along one axis.
namespace quaver {

std::string file_of_rank(const std::string& file, int rank);
std::string piece_name(const std::string& tensor, int64_t first_row, int64_t first_col);

struct PiecePlace {
  std::string tensor;
  int64_t first_row = 0;
  int64_t first_col = 0;
};
// The reverse of piece_name. Any other name is that of a whole tensor, or of no piece of one.
PiecePlace place_of_piece(const std::string& name);

// A rectangle of a tensor. A vector counts as one column, and a scalar as one element.
struct Block {
  int64_t first_row = 0;
  int64_t rows = 1;
  int64_t first_col = 0;
  int64_t cols = 1;
};

// A tensor in mapped files, which it keeps open.
class StoredTensor {
 public:
  struct Piece {
    SafetensorsFile file;
    Block place;
    std::span<const std::byte> bytes;
  };

  std::string path;  // of its file, or that of its first piece; for messages
  DType dtype = DType::f32;
  std::vector<int64_t> shape;
  std::vector<Piece> pieces;

  // A block that lies inside the tensor, row by row. Neither leaves the files' pages resident.
  std::vector<std::byte> read(const Block& block) const;
  std::vector<float> read_floats(const Block& block) const;

 private:
  // Calls `body` with each run of the block's stored elements, and the index of its first in the block.
  void for_each_run(const Block& block,
                    const std::function<void(std::span<const std::byte>, int64_t)>& body) const;
};

class TensorFiles {
 public:
  // One ordinary file, whose names are taken as they are.
  explicit TensorFiles(const std::filesystem::path& path);
  // The checkpoint's `file`, or those that its ranks wrote instead. The frozen weights count as the model's.
  TensorFiles(const Checkpoint& checkpoint, const std::string& file);

  std::vector<std::string> names() const;  // sorted
  bool contains(const std::string& name) const { return entries_.contains(name); }
  // Throws InputError if it is missing, or if its pieces overlap, leave a gap or do not match.
  StoredTensor tensor(const std::string& name) const;
  // A file or folder that holds them all, for messages.
  const std::string& path() const { return path_; }

 private:
  struct Entry {
    SafetensorsFile file;
    std::string path;
    std::string name;  // in the file
    int64_t first_row = 0;
    int64_t first_col = 0;
  };

  void add_file_or_shares(const Checkpoint& checkpoint, const std::string& file);
  void add(const std::filesystem::path& path, bool has_pieces);

  std::string path_;
  std::map<std::string, std::vector<Entry>> entries_;  // in the order of their places
};

}  // namespace quaver
