// Each card's kernels and limits, and which builds and drivers serve it.
#include <gmock/gmock.h>

#include "core/error.h"
#include "kernels/choice/choice.h"
#include "kernels/devices/devices.h"
#include "kernels/devices/gpu_signs.h"
#include "kernels/math/fp8_words.h"
#include "tests/support/support.h"

namespace quaver::test {
namespace {

class CardRules : public testing::Test {
 protected:
  void use(int capability) { devices_.push_back(make_dry_device({.card = {capability}})); }
  Device& dry() { return *devices_.back(); }
  Tensor matrix(int64_t rows, int64_t cols, DType dtype = DType::bf16) {
    return dry().allocate(dtype, rows, cols);
  }

  std::string refusal_of(const Op& op) {
    try {
      dry().run(op);
    } catch (const Error& error) {
      return error.what();
    }
    return "";
  }

 private:
  std::vector<std::unique_ptr<Device>> devices_;
};

TEST_F(CardRules, RefuseTheGemmsThatACardLacks) {
  for (const int capability : {80, 86, 89, 90, 100, 120}) {
    use(capability);
    const GemmInput plain{.data = matrix(128, 128, DType::e4m3), .scales = dry().place(ScaleSlot{})};
    const GemmInput strips{plain.data, false, matrix(1, 128, DType::f32), ScaleLayout::strips};
    const std::string no_fp8 = capability < 89 ? "gemm e4m3 128x128x128: the card has no FP8" : "";
    EXPECT_EQ(refusal_of(Gemm{plain, plain, matrix(128, 128)}), no_fp8);
    EXPECT_EQ(refusal_of(Gemm{strips, strips, matrix(128, 128)}).empty(), capability == 90) << capability;
    EXPECT_EQ(refusal_of(Gemm{{matrix(128, 128)}, {matrix(128, 128)}, matrix(128, 128)}), "");
  }
}

TEST_F(CardRules, NormsOfEveryWidthFitSharedMemory) {
  for (const auto& [capability, kibibytes] :
       {std::pair{80, 163}, {86, 99}, {89, 99}, {90, 227}, {100, 227}, {120, 99}}) {
    use(capability);
    for (int64_t width = 3072; width <= 8192; width += 16) {
      const CastOut out{.columns = matrix(width, 4096, DType::e4m3), .slot = dry().place(ScaleSlot{})};
      const NormTiling tiling = tile_norm(width, out, {capability}, true);
      ASSERT_LE(tiling.shared_bytes + 2048, kibibytes * 1024) << capability << " " << width;
      ASSERT_GE(tiling.shared_bytes, tiling.transposes_apart ? 0 : tiling.strip_rows * width);
      ASSERT_EQ(tiling.transposes_apart, kibibytes == 99 && width > 6144);
      ASSERT_EQ(tiling.strip_rows, width <= (kibibytes == 99 ? 3072 : kWidestRoomyNorm) ? 32 : 16);
      const AddNorm op{.stream = matrix(4096, width), .y = out};
      ASSERT_EQ(check_on_card(op, {{capability}}), tiling.transposes_apart ? 4096 * width : 0);
    }
  }
}

// Each kernel draws dropout in its own way, so a pass of another would give wrong gradients in silence.
TEST_F(CardRules, BothPassesOfAttentionTakeOneKernelOffHopper) {
  use(89);
  const auto kernel_of = [&](const Target& target, int64_t width, DType dtype, int64_t window, bool packed) {
    const Tensor x = matrix(256, 2 * width, dtype);
    AttentionInputs in{
        .q = x, .k = x, .v = x, .heads = 2, .causal = true, .dropout = {0.1F}, .window = window};
    if (packed) in.packing.query_samples = in.packing.key_samples = matrix(256, 1, DType::i32);
    const Kernel forward = choose(Attention{in, {x}}, target).kernel;
    EXPECT_EQ(forward, choose(AttentionGrad{in, x, {}, x, x, x, x}, target).kernel);
    return name_of(forward);
  };
  for (const int capability : {80, 89, 100, 120}) {
    SCOPED_TRACE(capability);
    const Target target{{capability}};
    EXPECT_EQ(kernel_of(target, 64, DType::bf16, 0, false), "cudnn_attention");
    EXPECT_EQ(kernel_of(target, 64, DType::bf16, 0, true), "portable_attention");
    EXPECT_EQ(kernel_of(target, 256, DType::bf16, 0, false), "portable_attention");
    EXPECT_EQ(kernel_of(target, 256, DType::f16, 0, false), "plain_attention");
    EXPECT_EQ(kernel_of(target, 64, DType::bf16, 32, false),
              capability < 100 ? "cudnn_attention" : "portable_attention");
    EXPECT_EQ(kernel_of({{capability}, true}, 64, DType::bf16, 0, false), "portable_attention");
  }
}

TEST(Cards, WithoutFp8InstructionsPackCodesInOrder) {
  EXPECT_EQ(encode_word<E4M3>(1, -2, 1000, 0x1p-9F), 0x017EC038U);
  float values[4];
  decode_word<E4M3>(0x017EC038, values);
  EXPECT_THAT(values, testing::ElementsAre(1, -2, 448, 0x1p-9F));
}

TEST(Cards, AreKnownByTheDriversName) {
  EXPECT_EQ(gpu_by_name("NVIDIA H100 80GB HBM3")->key, "h100");
  EXPECT_EQ(gpu_by_name("NVIDIA A100-SXM4-80GB")->key, "a100");
  EXPECT_EQ(gpu_by_name("NVIDIA GeForce RTX 4090")->key, "rtx4090");
  EXPECT_LT(gpu_by_name("NVIDIA H100 PCIe")->fp8_tflops, gpu_by_key("h100", "").fp8_tflops);
  EXPECT_EQ(gpu_by_name("NVIDIA RTX A1000"), nullptr);
  EXPECT_EQ(gpu_by_name("NVIDIA GeForce RTX 4090 Laptop GPU"), nullptr);
}

TEST(Cards, NeedCodeInTheBuild) {
  const GpuCode all{{80, 89, 90, 100, 120}, true, true};
  for (const int capability : {80, 86, 89, 90, 100, 103, 120, 130}) {
    EXPECT_EQ(gpu_obstacle({"card", capability}, all), std::nullopt) << capability;
    EXPECT_EQ(rules_of({"card", capability}, all), Card{capability});
  }
  EXPECT_THAT(gpu_obstacle({"T4", 75}, all).value_or(""), testing::HasSubstr("needs 8.0 or later"));
  EXPECT_THAT(gpu_obstacle({"A100", 80}, {{89}}).value_or(""), testing::HasSubstr("-DQUAVER_GPUS=80"));
  EXPECT_FALSE(rules_of({"H100", 90}, {{90}}).sm90());
  EXPECT_EQ(gpu_obstacle({"H100", 90}, all, &gpu_by_key("a100", "")), std::nullopt);
  EXPECT_NE(gpu_obstacle({"A100", 80}, all, &gpu_by_key("l40s", "")), std::nullopt);
}

TEST(Cards, ShowWithoutCuda) {
  if (std::getenv("SLURM_GPUS_ON_NODE") != nullptr || std::getenv("CUDA_VISIBLE_DEVICES") != nullptr)
    GTEST_SKIP() << "the environment decides";
  const TempFolder root;
  const std::filesystem::path card = "sys/bus/pci/devices/0000:01:00.0";
  std::filesystem::create_directories(root.path() / card);
  std::filesystem::create_directories(root.path() / "dev");
  root.write("dev/nvidiactl", "");
  EXPECT_EQ(sign_of_gpu(root.path()), std::nullopt);
  root.write(card / "vendor", "0x10de\n");
  root.write(card / "class", "0x030200\n");
  EXPECT_EQ(sign_of_gpu(root.path()), "this machine has an NVIDIA GPU (PCI 0000:01:00.0)");
  // As in a container that was given none of its host's cards.
  std::filesystem::create_symlink("../../drivers/nvidia", root.path() / card / "driver");
  EXPECT_EQ(sign_of_gpu(root.path()), std::nullopt);
  root.write("dev/nvidia3", "");
  EXPECT_EQ(sign_of_gpu(root.path()), "this machine has an NVIDIA GPU (/dev/nvidia3)");
}

}  // namespace
}  // namespace quaver::test
