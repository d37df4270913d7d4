#include "engine/tokenizers/jinja.h"

#include <jinja/parser.h>

#include <array>
#include <charconv>
#include <cstdlib>
#include <utility>
#include <vector>

#include "core/units.h"
#include "engine/tokenizers/jinja_hooks.h"

namespace quaver {
namespace {

using jinja::mk_val;

// One rendering may take or read this much memory in all, and more for a long chat.
constexpr std::size_t kBudgetBytes = 256 << 20;
constexpr std::size_t kBudgetPerMessage = 1 << 20;
constexpr std::size_t kBudgetPerByte = 128;
// A chain of operators becomes a tree that deep.
constexpr std::size_t kMostTokensInTag = 4096;

// An integer beyond 64 bits, which prints as it was spelled.
struct LongInteger final : jinja::value_float_t {
  LongInteger(double nearest, std::string digits) : value_float_t(0), spelling(std::move(digits)) {
    val_flt = nearest;
  }
  jinja::string as_string() const override { return spelling; }

  std::string spelling;
};

jinja::value number_value(const std::string& text) {
  const char* end = text.data() + text.size();
  if (int64_t whole = 0; text.find_first_of(".eE") == std::string::npos) {
    if (std::from_chars(text.data(), end, whole).ec == std::errc()) return mk_val<jinja::value_int>(whole);
    return mk_val<LongInteger>(std::strtod(text.c_str(), nullptr), text);
  }
  return mk_val<jinja::value_float>(std::strtod(text.c_str(), nullptr));
}

jinja::value value_of(const JsonTree& tree);

jinja::value list_value(std::span<const JsonTree> items) {
  const jinja::value_array list = mk_val<jinja::value_array>();
  for (const JsonTree& item : items) list->push_back(value_of(item));
  return list;
}

jinja::value value_of(const JsonTree& tree) {
  switch (tree.kind) {
    case JsonTree::Kind::null: return mk_val<jinja::value_none>();
    case JsonTree::Kind::boolean: return mk_val<jinja::value_bool>(tree.text == "true");
    case JsonTree::Kind::number: return number_value(tree.text);
    case JsonTree::Kind::string: return mk_val<jinja::value_string>(tree.text);
    case JsonTree::Kind::array: return list_value(tree.children);
    case JsonTree::Kind::object: break;
  }
  const jinja::value_object object = mk_val<jinja::value_object>();
  for (const JsonTree& member : tree.children) object->insert(member.key, value_of(member));
  return object;
}

// A value is worth some text.
std::size_t weight_of(const JsonTree& tree) {
  std::size_t bytes = 64 + tree.key.size() + tree.text.size();
  for (const JsonTree& child : tree.children) bytes += weight_of(child);
  return bytes;
}

jinja::value format_time(const jinja::func_args& arguments) {
  std::tm fields{};
  gmtime_r(&arguments.ctx.current_time, &fields);
  std::array<char, 256> text{};
  const std::size_t size =
      std::strftime(text.data(), text.size(), arguments.get_pos(0)->as_string().str().c_str(), &fields);
  return mk_val<jinja::value_string>(std::string(text.data(), size));
}

// The engine ignores generation tags, and prints None, lists and objects as no Python does. So the tags
// become text, and {{ x }} becomes {{ (x) | string }}. Returns whether there were tags.
bool rewrite_tags(std::vector<jinja::token>& tokens) {
  using jinja::token;
  std::vector<token> rewritten;
  bool has_tags = false;
  std::size_t tag_start = 0;
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    const token& next = tokens[i];
    if (next.t == token::open_statement || next.t == token::open_expression || next.t == token::comment)
      tag_start = i;
    if (i - tag_start > kMostTokensInTag)
      throw TemplateError("a tag has more words and signs than the limit of {}", kMostTokensInTag);
    const bool is_bare =
        next.t == token::open_statement && i + 2 < tokens.size() && tokens[i + 2].t == token::close_statement;
    if (is_bare && (tokens[i + 1].value == "generation" || tokens[i + 1].value == "endgeneration")) {
      const bool starts = tokens[i + 1].value == "generation";
      const char mark = starts ? JinjaTemplate::kAnswerStart : JinjaTemplate::kAnswerEnd;
      rewritten.push_back({token::text, std::string(1, mark), next.pos});
      has_tags = true;
      i += 2;
      continue;
    }
    if (next.t == token::close_expression) {
      rewritten.insert(rewritten.end(), {{token::close_paren, ")", next.pos},
                                         {token::pipe, "|", next.pos},
                                         {token::identifier, "string", next.pos}});
    }
    rewritten.push_back(next);
    if (next.t == token::open_expression) rewritten.push_back({token::open_paren, "(", next.pos});
  }
  tokens = std::move(rewritten);
  return has_tags;
}

// "line 3: cause", from the engine's several lines.
std::string short_message(std::string_view message) {
  const auto between = [&](std::string_view before, std::string_view after) {
    const std::size_t start = message.find(before);
    if (start == std::string_view::npos) return std::string_view();
    const std::string_view rest = message.substr(start + before.size());
    return after.empty() ? rest : rest.substr(0, rest.find(after));
  };
  const std::string_view cause = between("^\nError: ", "");
  if (cause.empty()) return fmt::format("{:.400}", message);
  constexpr std::string_view kRaised = "Jinja Exception: ";
  return fmt::format("line {}: {:.400}", between(" at line ", ","),
                     cause.substr(cause.starts_with(kRaised) ? kRaised.size() : 0));
}

}  // namespace

struct JinjaTemplate::Program {
  jinja::program tree;
  std::shared_ptr<std::string> source;
  bool marks_answers = false;
};

JinjaTemplate::JinjaTemplate(const std::string& source, std::string name, std::time_t now)
    : name_(std::move(name)), now_(now) {
  if (source.size() > kMostBytes)
    throw TemplateError("{}: the template is larger than the limit of {}", name_, format_bytes(kMostBytes));
  const jinja::hooks::Budget budget(kBudgetBytes);
  try {
    jinja::lexer_result words = jinja::lexer().tokenize(source);
    const bool has_tags = rewrite_tags(words.tokens);
    program_ = std::make_unique<Program>(
        Program{jinja::parse_from_tokens(words), std::make_shared<std::string>(words.source), has_tags});
  } catch (const jinja::hooks::LimitPassed&) {
    throw TemplateError("{}: the template nests deeper than the limit", name_);
  } catch (const std::exception& error) {
    throw TemplateError("{}: the template cannot be read: {}", name_, short_message(error.what()));
  }
}

JinjaTemplate::~JinjaTemplate() = default;

bool JinjaTemplate::marks_answers() const { return program_->marks_answers; }

std::string JinjaTemplate::render(const JsonTree& variables, std::span<const JsonTree> messages,
                                  bool add_generation_prompt) const {
  std::size_t bytes = kBudgetBytes + kBudgetPerByte * weight_of(variables);
  for (const JsonTree& message : messages) bytes += kBudgetPerMessage + kBudgetPerByte * weight_of(message);
  const jinja::hooks::Budget budget(bytes);
  try {
    jinja::context context;
    context.src = program_->source;
    context.current_time = now_;
    context.set_val("strftime_now", mk_val<jinja::value_func>("strftime_now", format_time));
    for (const char* name : {"tools", "documents"}) context.set_val(name, mk_val<jinja::value_none>());
    for (const JsonTree& variable : variables.children) context.set_val(variable.key, value_of(variable));
    context.set_val("messages", list_value(messages));
    context.set_val("add_generation_prompt", mk_val<jinja::value_bool>(add_generation_prompt));
    return jinja::runtime::gather_string_parts(jinja::runtime(context).execute(program_->tree))
        ->val_str.str();
  } catch (const jinja::hooks::LimitPassed& limit) {
    if (limit.is_depth) throw TemplateError("{}: the template recurses deeper than the limit", name_);
    throw TemplateError("{}: the template loops or grows past the limit of {} of work for this chat", name_,
                        format_bytes(static_cast<int64_t>(bytes)));
  } catch (const std::exception& error) {
    throw InputError("{}: {}", name_, short_message(error.what()));
  }
}

}  // namespace quaver
