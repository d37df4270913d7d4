#include "engine/config/yaml_tree.h"

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <map>
#include <optional>
#include <sstream>

#include "core/error.h"
#include "core/units.h"
#include "engine/config/settings.h"
#include "engine/config/spelling.h"

namespace quaver::config {
namespace {

using Kind = YamlNode::Kind;

constexpr std::size_t kMostKeyBytes = 128;

class TreeBuilder final : public YAML::EventHandler {
 public:
  explicit TreeBuilder(const std::string& source) : source_(source) {}

  YamlNode take_root() { return std::exchange(root_, {}); }

  void OnDocumentStart(const YAML::Mark& /*mark*/) override {}
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    add({.line = mark.line + 1}, anchor);
  }
  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& value) override {
    check_tag(mark, tag);
    add({.kind = Kind::scalar, .text = value, .line = mark.line + 1}, anchor);
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) fail(mark.line + 1, "an alias is inside the value that it names");
    charge_copy(found->second, open_.size(), mark.line + 1);
    YamlNode copy = found->second;
    copy.line = mark.line + 1;
    add(std::move(copy), YAML::NullAnchor);
  }
  void OnSequenceStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open(Kind::list, mark, tag, anchor);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open(Kind::map, mark, tag, anchor);
  }
  void OnSequenceEnd() override { close(); }
  void OnMapEnd() override { close(); }

 private:
  struct Collection {
    YamlNode node;
    YAML::anchor_t anchor;
    std::optional<YamlNode> key;  // read, and waiting for its value
    std::map<std::string, int> key_lines;
    std::vector<YamlNode> merged;  // entries that `<<` brings in
  };

  [[noreturn]] void fail(int line, std::string_view cause) const {
    throw InputError("{}: {}", place_in(source_, line), cause);
  }

  void check_tag(const YAML::Mark& mark, const std::string& tag) const {
    if (tag.size() > 1 && !tag.starts_with("tag:yaml.org,2002:")) {
      fail(mark.line + 1, fmt::format("the YAML tag {} has no meaning here", excerpt(tag)));
    }
  }

  void check_depth(std::size_t depth, int line) const {
    if (depth > kMostNesting) fail(line, fmt::format("nested deeper than the limit of {}", kMostNesting));
  }

  void charge_copy(const YamlNode& node, std::size_t depth, int line) {
    check_depth(depth, line);
    copied_bytes_ += static_cast<std::int64_t>(64 + node.text.size() + node.key.size());
    if (copied_bytes_ > kMostExpandedBytes) {
      fail(line, fmt::format("aliases expand past the limit of {}", format_bytes(kMostExpandedBytes)));
    }
    for (const YamlNode& child : node.children) charge_copy(child, depth + 1, line);
  }

  void open(Kind kind, const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor) {
    check_tag(mark, tag);
    open_.push_back({.node = {.kind = kind, .line = mark.line + 1}, .anchor = anchor});
    check_depth(open_.size(), mark.line + 1);
  }

  void close() {
    Collection done = std::move(open_.back());
    open_.pop_back();
    for (YamlNode& entry : done.merged) {
      if (done.key_lines.emplace(entry.key, entry.line).second)
        done.node.children.push_back(std::move(entry));
    }
    add(std::move(done.node), done.anchor);
  }

  void add(YamlNode node, YAML::anchor_t anchor) {
    if (anchor != YAML::NullAnchor) {
      charge_copy(node, 0, node.line);
      anchors_[anchor] = node;
    }
    if (open_.empty()) {
      root_ = std::move(node);
    } else if (open_.back().node.kind == Kind::list) {
      open_.back().node.children.push_back(std::move(node));
    } else {
      add_to_map(open_.back(), std::move(node));
    }
  }

  void add_to_map(Collection& map, YamlNode node) const {
    if (!map.key) {
      if (node.kind != Kind::scalar || node.text.empty()) fail(node.line, "a key must be a plain name");
      if (node.text.size() > kMostKeyBytes)
        fail(node.line, fmt::format("unknown key {}", excerpt(node.text)));
      map.key = std::move(node);
      return;
    }
    node.key = lower_case(map.key->text);
    node.line = map.key->line;
    map.key.reset();
    if (node.key == "<<") return merge(map, std::move(node));
    const auto [first, is_new] = map.key_lines.emplace(node.key, node.line);
    if (!is_new) {
      fail(node.line,
           fmt::format("{} is given twice, on lines {} and {}", node.key, first->second, node.line));
    }
    map.node.children.push_back(std::move(node));
  }

  void merge(Collection& map, YamlNode base) const {
    if (base.kind != Kind::map && base.kind != Kind::list)
      fail(base.line, "`<<` needs a map or a list of maps");
    for (YamlNode& child : base.children) {
      if (base.kind == Kind::list) {
        merge(map, std::move(child));
      } else {
        map.merged.push_back(std::move(child));
      }
    }
  }

  const std::string& source_;
  std::vector<Collection> open_;
  std::map<YAML::anchor_t, YamlNode> anchors_;
  std::int64_t copied_bytes_ = 0;
  YamlNode root_;
};

// yaml-cpp reports these far from their cause, or takes them as part of a key or value.
void check_pasted_characters(const std::string& text, const std::string& source) {
  constexpr std::string_view kNoBreakSpace = "\xC2\xA0";
  std::istringstream lines(text);
  int number = 1;
  for (std::string line; std::getline(lines, line); ++number) {
    const auto fail = [&](std::string_view cause) {
      throw InputError("{}: {}", place_in(source, number), cause);
    };
    const std::size_t indent = line.find_first_not_of(" \t");
    if (indent == std::string::npos || line[indent] == '#') continue;
    const std::string_view content = std::string_view(line).substr(indent);
    if (line.find('\t') < indent) fail("the line is indented with a tab; YAML needs plain spaces");
    if (content.starts_with(kNoBreakSpace))
      fail("the line is indented with a no-break space; YAML needs plain spaces");
    if (line.starts_with("```")) fail("a Markdown code fence is not YAML; remove the line");
    const std::size_t colon = content.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_.");
    if (colon != std::string_view::npos && content[colon] == ':' &&
        content.substr(colon + 1).starts_with(kNoBreakSpace)) {
      fail("a no-break space follows the colon; YAML needs a plain space");
    }
  }
}

}  // namespace

std::string place_in(const std::string& source, int line) {
  return source == kOverrideSource ? source : fmt::format("{}:{}", source, line);
}

YamlNode parse_yaml(const std::string& text, const std::string& source) {
  check_pasted_characters(text, source);
  // Without a last character after the final line end, yaml-cpp accepts a quote that is never closed.
  std::istringstream stream(text + "\n#");
  try {
    YAML::Parser parser(stream);
    TreeBuilder builder(source);
    parser.HandleNextDocument(builder);
    YamlNode root = builder.take_root();
    parser.HandleNextDocument(builder);
    if (const YamlNode second = builder.take_root(); second.kind != Kind::null) {
      throw InputError("{}: a second YAML document starts here; a config is one",
                       place_in(source, second.line));
    }
    return root;
  } catch (const YAML::Exception& error) {
    const auto lines =
        static_cast<int>(std::count(text.begin(), text.end(), '\n')) + int{!text.ends_with('\n')};
    throw InputError("{}: not valid YAML: {}", place_in(source, std::clamp(error.mark.line + 1, 1, lines)),
                     error.msg);
  }
}

}  // namespace quaver::config
