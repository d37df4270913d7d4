#include "kernels/cpu/ops.h"
#include "kernels/cpu/rows.h"

namespace quaver::cpu {

void run(const Rotate& op) {
  const int64_t half = op.angles.cols / 2;
  for_each_row(op.x.rows, [&](int64_t row) {
    const Row angles =
        read_row(op.angles, op.positions ? op.positions.as<int32_t>()[row] : row % op.sequence);
    Row x = read_row(op.x, row);
    for (int64_t head = 0; head < op.x.cols; head += 2 * half) {
      for (int64_t i = 0; i < half; ++i) {
        const float sine = op.inverse ? -angles[half + i] : angles[half + i];
        const float first = x[head + i];
        const float second = x[head + half + i];
        x[head + i] = first * angles[i] - second * sine;
        x[head + half + i] = second * angles[i] + first * sine;
      }
    }
    write_row(op.x, row, x);
  });
}

void run(const RotateCast& op) {
  run(op.rotate);
  run(op.cast);
}

void run(const RelativeBias& op) {
  const Row table = read_all(op.table);
  const int32_t* buckets = op.buckets.as<int32_t>();
  for_each_row(op.bias.rows, [&](int64_t head) {
    Row bias(op.bias.cols);
    for (int64_t i = 0; i < op.bias.cols; ++i) bias[i] = table[buckets[i] * op.table.cols + head];
    write_row(op.bias, head, bias);
  });
}

void run(const RelativeBiasGrad& op) {
  const int64_t heads = op.dtable.cols;
  const int32_t* buckets = op.buckets.as<int32_t>();
  std::vector<double> sums(op.dtable.size());
  for (int64_t head = 0; head < heads; ++head) {
    const Row dbias = read_row(op.dbias, head);
    for (int64_t i = 0; i < op.dbias.cols; ++i) sums[buckets[i] * heads + head] += dbias[i];
  }
  for (int64_t i = 0; i < op.dtable.size(); ++i) {
    op.dtable.as<float>()[i / heads * op.dtable.stride + i % heads] += static_cast<float>(sums[i]);
  }
}

}  // namespace quaver::cpu
