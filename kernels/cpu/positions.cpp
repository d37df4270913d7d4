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

void run(const RelativeBias& op) {
  const Row table = read_all(op.table);
  const int64_t heads = op.table.cols;
  const int64_t queries = op.bias.rows / heads;
  for_each_row(op.bias.rows, [&](int64_t row) {
    const int32_t* buckets = op.buckets.as<int32_t>() + queries - 1 - row % queries;
    Row bias(op.bias.cols);
    for (int64_t key = 0; key < op.bias.cols; ++key) bias[key] = table[buckets[key] * heads + row / queries];
    write_row(op.bias, row, bias);
  });
}

void run(const RelativeBiasGrad& op) {
  const int64_t heads = op.dtable.cols;
  const int64_t queries = op.dbias.rows / heads;
  std::vector<double> sums(op.dtable.size());
  for (int64_t row = 0; row < op.dbias.rows; ++row) {
    const int32_t* buckets = op.buckets.as<int32_t>() + queries - 1 - row % queries;
    const Row dbias = read_row(op.dbias, row);
    for (int64_t key = 0; key < op.dbias.cols; ++key)
      sums[buckets[key] * heads + row / queries] += dbias[key];
  }
  for (int64_t i = 0; i < op.dtable.size(); ++i) {
    op.dtable.as<float>()[i / heads * op.dtable.stride + i % heads] += static_cast<float>(sums[i]);
  }
}

}  // namespace quaver::cpu
