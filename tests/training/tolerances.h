#pragma once

// How far two runs of a two-layer model may differ when they round at the same points but not alike. Both
// figures are relative: that of the mean loss, and that of each gradient as a whole. The reasons hold for a
// smooth activation, and for weights whose deviation is below 0.7 / sqrt(width), which do not amplify errors.
namespace quaver::test {

struct Tolerance {
  double loss;
  double gradient;
};

// Only the order of sums and the last bits of exp and tanh differ: 1e-7 an op, over a few hundred ops.
constexpr Tolerance kFp32 = {1e-5, 1e-4};
// A rounding changes a value by 0.17% (root mean square). Some 60 lie between the tokens and a gradient
// in each run, and add in squares to 1.9%; the tolerance is half as much again. In the loss they
// average out over the targets.
constexpr Tolerance kBf16 = {1e-3, 0.03};
// Three more bits than BF16.
constexpr Tolerance kFp16 = {kBf16.loss / 8, kBf16.gradient / 8};
// A rounding is 2.7% in E4M3 and 5.3% in E5M2. About 18 of the first and 9 of the second add to 20%, and
// the tolerance is half as much again. Two FP8 runs are no further apart, as they share their weights' bytes
// and most of their other roundings.
constexpr Tolerance kFp8 = {1e-2, 0.3};
// The slope of an FP8 gradient against FP32's, over this many models. Errors of 20% that have no bias lower
// it by half their square, 2%. What one model's tokens share moves it by about 3%, and 1% is left of that.
constexpr int kSlopeModels = 8;
// A head's norm has 16 weights, and 2.8% is left of its slope's spread, around a mean of 0.99. These halve
// it.
constexpr int kSlopeModelsWithHeadNorms = 32;
constexpr double kFp8Slope = 0.05;

}  // namespace quaver::test
