#include "engine/io/json_tree.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "core/error.h"
#include "engine/io/json.h"
#include "tests/support/support.h"

namespace quaver {
namespace {

Json as_json(const JsonTree& tree) {
  if (tree.is_null()) return nullptr;
  if (tree.is_string()) return tree.text;
  if (!tree.is_array() && !tree.is_object()) return Json::parse(tree.text);
  Json json = tree.is_array() ? Json::array() : Json::object();
  for (const JsonTree& child : tree.children)
    (tree.is_array() ? json.emplace_back() : json[child.key]) = as_json(child);
  return json;
}

TEST(JsonTree, KeepsTheOrderOfKeysAndTheSpellingOfNumbers) {
  const JsonTree tree =
      parse_json_tree(R"({"b": 123456789012345678901234567890 , "a": 1.0, "\u00e9": "\n"})");
  ASSERT_EQ(tree.children.size(), 3);
  EXPECT_EQ(tree.children[0].text, "123456789012345678901234567890");
  EXPECT_EQ(tree.children[1].text, "1.0");
  EXPECT_EQ(tree.find("é")->text, "\n");
}

TEST(JsonTree, NestingHasALimit) {
  const auto nested = [](int depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  EXPECT_TRUE(parse_json_tree(nested(kMaxJsonDepth)).is_array());
  EXPECT_THAT(test::input_error_of([&] { parse_json_tree(nested(kMaxJsonDepth + 1)); }),
              testing::HasSubstr("nested deeper than the limit"));
}

TEST(JsonTree, AgreesWithAnotherParserOnDamagedText) {
  const std::string sound =
      R"({"a": [1, -0.5e3, true, false, null, {}], "b": {"a": "x\n\ud83d\ude00é", "c": []}})";
  constexpr std::string_view kLetters = "{}[]\",:\\ ab01-.e";
  const auto or_discarded = [](const auto& parse) -> Json {
    try {
      return parse();
    } catch (const InputError&) {
      return "refused";
    }
  };
  std::mt19937 random(1);
  int accepted = 0;
  for (int round = 0; round < 2000; ++round) {
    std::string text = sound;
    text.replace(1 + random() % (text.size() - 1), random() % 3, random() % 2,
                 kLetters[random() % kLetters.size()]);
    const Json expected = or_discarded([&] { return parse_json_object(text, ""); });
    EXPECT_EQ(or_discarded([&] { return as_json(parse_json_tree(text)); }), expected) << text;
    accepted += int{expected.is_object()};
  }
  EXPECT_GT(accepted, 200);
  EXPECT_LT(accepted, 1800);
}

}  // namespace
}  // namespace quaver
