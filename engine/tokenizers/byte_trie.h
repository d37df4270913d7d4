#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

namespace quaver::tokenizers {

// Maps strings to values that are not negative, and finds the keys that a text starts with.
class ByteTrie {
 public:
  struct Prefix {
    std::size_t size;
    std::int32_t value;
  };

  // A later value replaces an earlier one. The empty key is never found.
  void insert(std::string_view key, std::int32_t value) {
    std::uint32_t node = 0;
    for (const char byte : key) {
      if (2 * values_.size() > edges_.size()) grow();
      Edge& edge = edges_[slot(label(node, byte))];
      if (edge.child == 0) {
        edge = {label(node, byte), static_cast<std::uint32_t>(values_.size())};
        values_.push_back(kNoValue);
      }
      node = edge.child;
    }
    values_[node] = value;
  }

  // Calls `visit(prefix)`, shortest first.
  template <typename Visit>
  void for_each_prefix(std::string_view text, Visit visit) const {
    std::uint32_t node = 0;
    for (std::size_t at = 0; at < text.size(); ++at) {
      node = edges_[slot(label(node, text[at]))].child;
      if (node == 0) return;
      if (values_[node] != kNoValue) visit(Prefix{at + 1, values_[node]});
    }
  }

  std::optional<Prefix> longest_prefix(std::string_view text) const {
    std::optional<Prefix> longest;
    for_each_prefix(text, [&](Prefix prefix) { longest = prefix; });
    return longest;
  }

 private:
  static constexpr std::int32_t kNoValue = -1;

  struct Edge {
    std::uint64_t label = 0;
    std::uint32_t child = 0;  // the root is nobody's child, so 0 marks a free slot
  };
  static std::uint64_t label(std::uint32_t node, char byte) {
    return std::uint64_t{node} << 8 | static_cast<unsigned char>(byte);
  }

  // Where the edge is, or would go.
  std::size_t slot(std::uint64_t wanted) const {
    const std::size_t mask = edges_.size() - 1;
    std::size_t index = (wanted * 0x9E3779B97F4A7C15) >> 32 & mask;
    while (edges_[index].child != 0 && edges_[index].label != wanted) index = (index + 1) & mask;
    return index;
  }

  void grow() {
    for (const Edge& edge : std::exchange(edges_, std::vector<Edge>(2 * edges_.size()))) {
      if (edge.child != 0) edges_[slot(edge.label)] = edge;
    }
  }

  std::vector<Edge> edges_ = std::vector<Edge>(4);  // an open hash table, about half full at most
  std::vector<std::int32_t> values_{kNoValue};      // by node
};

}  // namespace quaver::tokenizers
