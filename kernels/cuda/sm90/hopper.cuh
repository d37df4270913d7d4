#pragma once

#include <cuda.h>

#include "kernels/cuda/common/access.cuh"

// Thin wrappers of Hopper's asynchronous instructions: barriers in shared memory, the tensor copy engine
// (TMA) and warpgroup matrix products. Shared memory is addressed by its 32-bit offset.
namespace quaver::cuda {

constexpr int kWarpgroup = 128;
// Tiles have rows of this many bytes, whose 16-byte chunks are permuted by the row: TMA's 128-byte swizzle.
constexpr int kSwizzleBytes = 128;

__device__ inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// The dynamic shared memory of a block that is in no cluster and has no other. The compiler would work its
// address out from the block's place in a cluster, with a slow instruction, wherever it is short of
// registers.
template <typename T>
__device__ T& lone_shared_memory() {
  constexpr uint32_t kReservedBytes = 1024;
  extern __shared__ __align__(1024) std::byte lone_memory[];
  if (shared_address(lone_memory) != kReservedBytes) __trap();
  return *static_cast<T*>(__cvta_shared_to_generic(kReservedBytes));
}

// The offset of a chunk in a swizzled tile, which is aligned to 1024 bytes.
__device__ inline uint32_t swizzled(uint32_t row, uint32_t chunk) {
  return row * kSwizzleBytes + (chunk ^ row % 8) * 16;
}

__device__ inline uint4 load_shared(uint32_t address) {
  uint4 v;
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "r"(address));
  return v;
}

__device__ inline void store_shared(uint32_t address, uint32_t word) {
  asm volatile("st.shared.b32 [%0], %1;" ::"r"(address), "r"(word) : "memory");
}

__device__ inline void store_shared(uint32_t address, const uint4& v) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(v.x), "r"(v.y), "r"(v.z),
               "r"(v.w)
               : "memory");
}

__device__ inline uint32_t word_of(const uint4& four, int i) {
  return i == 0 ? four.x : i == 1 ? four.y : i == 2 ? four.z : four.w;
}

// Four 8 x 8 matrices of 16-bit values, from the layout of an accumulator. Lane i gives row i % 8 of matrix i
// / 8.
__device__ inline void store_matrices(uint32_t address, uint32_t a, uint32_t b, uint32_t c, uint32_t d) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(a),
               "r"(b), "r"(c), "r"(d)
               : "memory");
}

// The reverse, which also gives the layout of a product's left side.
__device__ inline void load_matrices(uint32_t address, uint32_t* four) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(four[0]), "=r"(four[1]), "=r"(four[2]), "=r"(four[3])
               : "r"(address)
               : "memory");
}

// Likewise, with each matrix transposed.
__device__ inline void load_transposed_matrices(uint32_t address, uint32_t* four) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(four[0]), "=r"(four[1]), "=r"(four[2]), "=r"(four[3])
               : "r"(address)
               : "memory");
}

// Makes writes to shared memory visible to TMA and the tensor cores: this thread's own, and those that it has
// waited for at a barrier.
__device__ inline void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

__device__ inline void sync_threads(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

// Counts as one of the threads that sync_threads waits for, and goes on.
__device__ inline void arrive_at(int barrier, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

__device__ inline void sync_cluster() {
  asm volatile(
      "fence.mbarrier_init.release.cluster; barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::
          : "memory");
}

// True in one lane of the warp.
__device__ inline bool elect_one() {
  uint32_t chosen;
  asm volatile("{.reg .pred one; elect.sync _|one, 0xFFFFFFFF; selp.b32 %0, 1, 0, one;}" : "=r"(chosen));
  return chosen != 0;
}

template <int kCount>
__device__ void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

template <int kCount>
__device__ void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}

// It counts arrivals and bytes, and flips its phase when both are complete.
class Barrier {
 public:
  __device__ void init(int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address()), "r"(arrivals));
  }
  __device__ void arrive() {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address()) : "memory");
  }

  __device__ void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
  }

  // At this barrier's twin in a block of the cluster.
  __device__ void arrive_in(int block) {
    asm volatile(
        "{.reg .b32 twin; mapa.shared::cluster.u32 twin, %0, %1; mbarrier.arrive.shared::cluster.b64 _, "
        "[twin];}" ::"r"(address()),
        "r"(block)
        : "memory");
  }

  // Stores a word at the twin of `word_address` in a block of the cluster, and arrives there once it has
  // landed.
  __device__ void deliver_in(int block, uint32_t word_address, int word) {
    asm volatile(
        "{.reg .b32 twin, place; mapa.shared::cluster.u32 twin, %0, %2; mapa.shared::cluster.u32 place, %1, "
        "%2;"
        " mbarrier.arrive.expect_tx.shared::cluster.b64 _, [twin], 4;"
        " st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [place], %3, [twin];}" ::"r"(
            address()),
        "r"(word_address), "r"(block), "r"(word)
        : "memory");
  }

  // Waits for the end of the phase with this parity. On a new barrier, parity 1 has ended already.
  __device__ void wait(int parity) {
    asm volatile(
        "{.reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1; @!done bra again;}" ::
            "r"(address()),
        "r"(parity)
        : "memory");
  }

  __device__ uint32_t address() const { return shared_address(&state_); }

 private:
  uint64_t state_;
};

// One arrival for the whole warp.
__device__ inline void signal(Barrier& barrier) {
  __syncwarp();
  if (elect_one()) barrier.arrive();
}

// A place in a ring of buffers, with the parity of its lap.
template <int kSize>
struct RingPosition {
  int index = 0;
  int parity = 0;

  __device__ void advance() {
    if (++index < kSize) return;
    index = 0;
    parity ^= 1;
  }
};

// Describes an FP8 or BF16 matrix to TMA, for swizzled boxes of `box_rows` rows. Reads outside it give zeros,
// and writes outside it are dropped. Its address and stride must be multiples of 16 bytes.
CUtensorMap tensor_map(const Tensor& tensor, int box_rows);
// Likewise for `count` matrices, one below the other. A box ends with its own matrix.
CUtensorMap stack_map(const Tensor& stack, int64_t count, int box_rows);
// Likewise for a transposed FP8 form, if it is present, with boxes of 64 rows. Row 8 a + b of one lies at row
// 8 b + a in shared memory, so that threads that hold a run of columns each write to different banks.
CUtensorMap columns_map(const Tensor& columns);

__device__ inline void load_box(const CUtensorMap& map, int row, int col, uint32_t to, Barrier& done) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], "
      "[%4];" ::"r"(to),
      "l"(&map), "r"(col), "r"(row), "r"(done.address())
      : "memory");
}

__device__ inline void load_stacked_box(const CUtensorMap& map, int matrix, int row, int col, uint32_t to,
                                        Barrier& done) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4}], "
      "[%5];" ::"r"(to),
      "l"(&map), "r"(col), "r"(row), "r"(matrix), "r"(done.address())
      : "memory");
}

// To the same place in both blocks of a cluster, counted by each one's barrier.
__device__ inline void load_box_to_pair(const CUtensorMap& map, int row, int col, uint32_t to,
                                        Barrier& done) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
      " [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(to),
      "l"(&map), "r"(col), "r"(row), "r"(done.address()), "h"(uint16_t{3})
      : "memory");
}

__device__ inline void load_bytes(const void* from, int bytes, uint32_t to, Barrier& done) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
      "l"(from), "r"(bytes), "r"(done.address())
      : "memory");
}

// Adds a box to the matrix, element by element and atomically.
__device__ inline void add_box(const CUtensorMap& map, int row, int col, uint32_t from) {
  asm volatile(
      "cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group [%0, {%1, %2}], [%3];"
      " cp.async.bulk.commit_group;" ::"l"(&map),
      "r"(col), "r"(row), "r"(from)
      : "memory");
}

// It leaves the L2 cache first, so that a stream of results does not push a product's inputs out.
__device__ inline void store_box(const CUtensorMap& map, int row, int col, uint32_t from) {
  asm volatile(
      "{.reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy, 1.0;"
      " cp.async.bulk.tensor.2d.global.shared::cta.bulk_group.L2::cache_hint [%0, {%1, %2}], [%3], policy;"
      " cp.async.bulk.commit_group;}" ::"l"(&map),
      "r"(col), "r"(row), "r"(from)
      : "memory");
}

__device__ inline void store_stacked_box(const CUtensorMap& map, int matrix, int row, int col,
                                         uint32_t from) {
  asm volatile(
      "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];"
      " cp.async.bulk.commit_group;" ::"l"(&map),
      "r"(col), "r"(row), "r"(matrix), "r"(from)
      : "memory");
}

// For a columns_map. Like store_box's, it leaves the cache first.
__device__ inline void store_columns(const CUtensorMap& map, int row, int col, uint32_t from) {
  asm volatile(
      "{.reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy, 1.0;"
      " cp.async.bulk.tensor.3d.global.shared::cta.bulk_group.L2::cache_hint [%0, {%1, %2, %3}], [%4], "
      "policy;"
      " cp.async.bulk.commit_group;}" ::"l"(&map),
      "r"(col), "r"(row / kRun), "r"(0), "r"(from)
      : "memory");
}

// Waits until this thread's stores have read their shared memory.
__device__ inline void await_store_reads() { asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory"); }

// Describes a swizzled tile to the tensor cores. Adding n to it moves 16 n bytes on. A product that reduces
// down the rows finds any further columns in a tile `next_tile` bytes later.
__device__ inline uint64_t tile_descriptor(uint32_t address, uint64_t next_tile = 0) {
  constexpr uint64_t kEightRows = 8 * kSwizzleBytes / 16;
  return (address & 0x3FFFF) / 16 | next_tile / 16 << 16 | kEightRows << 32 | uint64_t{1} << 62;
}

// Likewise for rows of 16 bytes with no swizzle, where 8 rows lie `eight_rows` bytes after those before. A
// product reduces over 32 bytes, and so reads each row twice.
__device__ inline uint64_t narrow_descriptor(uint32_t address, uint64_t eight_rows) {
  return (address & 0x3FFFF) / 16 | eight_rows / 16 << 32;
}

__device__ inline void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits until at most kPending committed groups still run.
template <int kPending>
__device__ void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Keeps the compiler from moving uses of an accumulator across this point.
template <int kCount>
__device__ void pin(float (&accumulator)[kCount]) {
#pragma unroll
  for (float& value : accumulator) asm volatile("" : "+f"(value)::"memory");
}

// clang-format off
#define QUAVER_8_SUMS(i) "+f"(d[i]), "+f"(d[(i) + 1]), "+f"(d[(i) + 2]), "+f"(d[(i) + 3]), \
                         "+f"(d[(i) + 4]), "+f"(d[(i) + 5]), "+f"(d[(i) + 6]), "+f"(d[(i) + 7])
#define QUAVER_32_SUMS(i) QUAVER_8_SUMS(i), QUAVER_8_SUMS((i) + 8), QUAVER_8_SUMS((i) + 16), QUAVER_8_SUMS((i) + 24)
#define QUAVER_8_RESULTS(i) "=f"(d[i]), "=f"(d[(i) + 1]), "=f"(d[(i) + 2]), "=f"(d[(i) + 3]), \
                            "=f"(d[(i) + 4]), "=f"(d[(i) + 5]), "=f"(d[(i) + 6]), "=f"(d[(i) + 7])
#define QUAVER_FIRST_32 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
                        "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define QUAVER_FIRST_64 QUAVER_FIRST_32 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, " \
                        "%47, %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define QUAVER_FP8_PRODUCT(a_type)                                                                    \
  asm volatile("{.reg .pred add; setp.ne.b32 add, %66, 0;"                                            \
               " wgmma.mma_async.sync.aligned.m64n128k32.f32." a_type ".e4m3 {" QUAVER_FIRST_64 "},"  \
               " %64, %65, add, 1, 1;}"                                                               \
               : QUAVER_32_SUMS(0), QUAVER_32_SUMS(32) : "l"(a), "l"(b), "r"(int{add}))
#define QUAVER_BF16_PRODUCT(n) " wgmma.mma_async.sync.aligned.m64n" #n "k16.f32.bf16.bf16 "
// clang-format on

// d [64, 128] = a [64, 32] b [128, 32]^T, or d += that; b is E4M3. Of every 8 columns, a thread holds two in
// row 16 * warp + lane / 4, then the same two in the row 8 below.
template <DType kTypeOfA>
__device__ void multiply_fp8(float (&d)[64], uint64_t a, uint64_t b, bool add) {
  if constexpr (kTypeOfA == DType::e4m3) {
    QUAVER_FP8_PRODUCT("e4m3");
  } else {
    QUAVER_FP8_PRODUCT("e5m2");
  }
}

// d [64, 128] = a [64, 16] b [128, 16]^T in FP16, or d += that. Either input may be stored transposed.
template <bool kTransposedA, bool kTransposedB>
__device__ void multiply_f16(float (&d)[64], uint64_t a, uint64_t b, bool add) {
  asm volatile(
      "{.reg .pred add; setp.ne.b32 add, %66, 0;"
      " wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {" QUAVER_FIRST_64
      "}, %64, %65, add, 1, 1, %67, %68;}"
      : QUAVER_32_SUMS(0), QUAVER_32_SUMS(32)
      : "l"(a), "l"(b), "r"(int{add}), "n"(int{kTransposedA}), "n"(int{kTransposedB}));
}

// d [64, 128] = a [64, 16] b [128, 16]^T in BF16, or d += that.
__device__ inline void multiply_bf16(float (&d)[64], uint64_t a, uint64_t b, bool add) {
  asm volatile("{.reg .pred add; setp.ne.b32 add, %66, 0;" QUAVER_BF16_PRODUCT(
                   128) "{" QUAVER_FIRST_64 "}, %64, %65, add, 1, 1, 0, 0;}"
               : QUAVER_32_SUMS(0), QUAVER_32_SUMS(32)
               : "l"(a), "l"(b), "r"(int{add}));
}

// Likewise for d [64, 64] and b [64, 16].
__device__ inline void multiply_bf16(float (&d)[32], uint64_t a, uint64_t b, bool add) {
  asm volatile("{.reg .pred add; setp.ne.b32 add, %34, 0;" QUAVER_BF16_PRODUCT(
                   64) "{" QUAVER_FIRST_32 "}, %32, %33, add, 1, 1, 0, 0;}"
               : QUAVER_32_SUMS(0)
               : "l"(a), "l"(b), "r"(int{add}));
}

// d [64, 64] = a [16, 64]^T b [16, 64] in BF16, or d += that.
__device__ inline void multiply_bf16_down(float (&d)[32], uint64_t a, uint64_t b, bool add) {
  asm volatile("{.reg .pred add; setp.ne.b32 add, %34, 0;" QUAVER_BF16_PRODUCT(
                   64) "{" QUAVER_FIRST_32 "}, %32, %33, add, 1, 1, 1, 1;}"
               : QUAVER_32_SUMS(0)
               : "l"(a), "l"(b), "r"(int{add}));
}

// d [64, 64] += a [64, 16] b [16, 64] in BF16, with a in four registers laid out like an accumulator's pairs.
__device__ inline void multiply_bf16_registers(float (&d)[32], const uint32_t* a, uint64_t b) {
  asm volatile("{.reg .pred add; setp.ne.b32 add, 1, 0;" QUAVER_BF16_PRODUCT(
                   64) "{" QUAVER_FIRST_32 "}, {%32, %33, %34, %35}, %36, add, 1, 1, 1;}"
               : QUAVER_32_SUMS(0)
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));
}

// Likewise for d [64, 128] and b [16, 128].
__device__ inline void multiply_bf16_registers(float (&d)[64], const uint32_t* a, uint64_t b) {
  asm volatile(QUAVER_BF16_PRODUCT(128) "{" QUAVER_FIRST_64 "}, {%64, %65, %66, %67}, %68, 1, 1, 1, 1;"
               : QUAVER_32_SUMS(0), QUAVER_32_SUMS(32)
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));
}

// d [64, 64] = a [64, 16] b [64, 16]^T in BF16, or d += that, with a in registers likewise.
template <bool kAdd>
__device__ void multiply_bf16_registers_along(float (&d)[32], const uint32_t* a, uint64_t b) {
  if constexpr (kAdd) {
    asm volatile(QUAVER_BF16_PRODUCT(64) "{" QUAVER_FIRST_32 "}, {%32, %33, %34, %35}, %36, 1, 1, 1, 0;"
                 : QUAVER_32_SUMS(0)
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));
  } else {
    asm volatile(QUAVER_BF16_PRODUCT(64) "{" QUAVER_FIRST_32 "}, {%32, %33, %34, %35}, %36, 0, 1, 1, 0;"
                 : QUAVER_8_RESULTS(0), QUAVER_8_RESULTS(8), QUAVER_8_RESULTS(16), QUAVER_8_RESULTS(24)
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));
  }
}

}  // namespace quaver::cuda
