// Muon on row shards. Momentum and descent work on any rows, but the iteration needs a whole matrix. So each
// matrix's direction travels to one rank, which alone orthogonalises it, and the rows travel back.
#include <algorithm>
#include <map>
#include <utility>

#include "optim/muon_matrix.h"

namespace quaver {
namespace {

using Kind = Collective::Kind;

// Matrices that every shard has the same rows of.
struct ShardStack {
  std::vector<MuonMatrix> matrices;
  Tensor squares;
  Tensor directions;  // of the kept rows; absent if there are none
};

// One matrix's way there and back.
struct Trip {
  MuonMatrix matrix;
  Tensor kept;  // its rows of a ShardStack
  int solver = 0;
  Tensor whole;  // on the solver
};

std::vector<ShardStack> shard_stacks(std::span<const MuonMatrix> matrices) {
  std::map<std::tuple<decltype(MuonMatrix{}.kind()), int64_t, int64_t>, ShardStack> alike;
  for (const MuonMatrix& matrix : matrices)
    alike[{matrix.kind(), matrix.part->first, matrix.parameter().shard_rows()}].matrices.push_back(matrix);
  std::vector<ShardStack> stacks;
  stacks.reserve(alike.size());
  for (auto& [key, stack] : alike) stacks.push_back(std::move(stack));
  return stacks;
}

void find_directions(Device& device, std::span<ShardStack> stacks, int64_t count,
                     const MuonSettings& settings, const Tensor& step_state) {
  const Tensor squares = device.zeros(DType::f32, 1, count);
  int64_t first = 0;
  for (ShardStack& stack : stacks) {
    stack.squares = squares.col_range(first, std::ssize(stack.matrices));
    first += stack.squares.cols;
    const MuonMatrix& any = stack.matrices.front();
    if (any.of(any.parameter().master))
      stack.directions = move_momenta(device, stack.matrices, settings, step_state, stack.squares);
  }
  stacks.front().matrices.front().parameter().exchange->run(Payload::statistics,
                                                            {{Kind::all_reduce, squares}});
  for (ShardStack& stack : stacks) {
    if (const Peers* peers = stack.matrices.front().iteration(1).peers) peers->sum(stack.squares);
    if (stack.directions) stack.directions = normalize_directions(device, stack.directions, stack.squares);
  }
}

// The dearest matrices go first, each to the rank that has the least work so far.
std::vector<Trip> plan_trips(std::span<const ShardStack> stacks, int ranks) {
  std::vector<Trip> trips;
  for (const ShardStack& stack : stacks) {
    const int64_t rows = stack.directions.rows / std::ssize(stack.matrices);
    for (int64_t i = 0; i < std::ssize(stack.matrices); ++i)
      trips.push_back({stack.matrices[i], stack.directions.row_range(i * rows, rows)});
  }
  const auto work = [](const Trip& trip) {
    const MuonMatrix& matrix = trip.matrix;
    return matrix.stacked_elements() * (matrix.iteration(1).reduces_rows ? matrix.cols() : matrix.rows());
  };
  std::stable_sort(trips.begin(), trips.end(),
                   [&](const Trip& a, const Trip& b) { return work(a) > work(b); });
  std::vector<int64_t> loads(ranks);
  for (Trip& trip : trips) {
    const auto least = std::ranges::min_element(loads);
    *least += work(trip);
    trip.solver = static_cast<int>(least - loads.begin());
  }
  return trips;
}

// Moves each matrix's rows to its solver, or back.
void travel(Device& device, std::span<const Trip> trips, bool outward) {
  const Parameter& any = trips.front().matrix.parameter();
  const Cut& cut = any.placement.cut;
  std::vector<Collective> calls;
  for (const auto& [matrix, kept, solver, whole] : trips) {
    if (solver != cut.index) calls.push_back({outward ? Kind::send : Kind::receive, kept, solver});
    for (int shard = 0; solver == cut.index && shard < cut.count; ++shard) {
      const auto [first, count] = matrix.parameter().rows_in_shard(*matrix.part, shard);
      if (count == 0) continue;
      const Tensor rows = whole.row_range(first, count);
      if (shard != cut.index) {
        calls.push_back({outward ? Kind::receive : Kind::send, rows, shard});
      } else {
        device.run(Cast{outward ? kept : rows, {.wide = outward ? rows : kept}});
      }
    }
  }
  any.exchange->run(Payload::gradients, std::move(calls));
}

void solve(Device& device, std::vector<Trip> trips, const MuonSettings& settings) {
  std::map<decltype(MuonMatrix{}.kind()), std::pair<std::vector<Trip*>, Tensor>> own;
  for (Trip& trip : trips) {
    if (trip.solver == trip.matrix.parameter().placement.cut.index)
      own[trip.matrix.kind()].first.push_back(&trip);
  }
  const auto point_into = [](const std::vector<Trip*>& members, const Tensor& stack) {
    const int64_t rows = members.front()->matrix.rows();
    for (int64_t i = 0; i < std::ssize(members); ++i) members[i]->whole = stack.row_range(i * rows, rows);
  };
  for (auto& [kind, alike] : own) {
    auto& [members, stack] = alike;
    const MuonMatrix& any = members.front()->matrix;
    stack = device.allocate(any.iteration_type(settings), std::ssize(members) * any.rows(), any.cols());
    point_into(members, stack);
  }
  travel(device, trips, true);
  for (auto& [kind, alike] : own) {
    auto& [members, stack] = alike;
    point_into(members, {});
    stack = orthogonalize(device, std::exchange(stack, {}),
                          members.front()->matrix.iteration(std::ssize(members)));
    point_into(members, stack);
  }
  travel(device, trips, false);
}

}  // namespace

void update_shards(Device& device, std::vector<MuonMatrix> matrices, const MuonSettings& settings,
                   const Tensor& step_state) {
  std::stable_sort(matrices.begin(), matrices.end(),
                   [](const MuonMatrix& a, const MuonMatrix& b) { return a.kind() < b.kind(); });
  for (std::span<const MuonMatrix> left = matrices; !left.empty();) {
    // A round bounds the scratch: it gives each rank one matrix, or about one full stack.
    const int ranks = left.front().parameter().placement.cut.count;
    const int64_t most = std::max(settings.most_stacked, left.front().stacked_elements()) * ranks;
    int64_t count = 0;
    for (int64_t elements = 0; count < std::ssize(left) && (elements < most || count % ranks != 0); ++count)
      elements += left[count].stacked_elements();
    std::vector<ShardStack> stacks = shard_stacks(left.first(count));
    left = left.subspan(count);

    find_directions(device, stacks, count, settings, step_state);
    solve(device, plan_trips(stacks, ranks), settings);
    for (const ShardStack& stack : stacks) {
      if (stack.directions) descend(device, stack.matrices, stack.directions, settings, step_state);
    }
  }
}

}  // namespace quaver
