#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda_bf16.h>
#include <mma.h>

#include <cuda/atomic>
#include <cuda/barrier>

#include "tests/kernels/emulator/kernels.h"

#pragma nv_diag_suppress static_var_with_dynamic_init

namespace plumbline::emulator {
namespace {

namespace cg = cooperative_groups;
namespace wmma = nvcuda::wmma;

__host__ __device__ int left_at(int row, int depth) { return (row * 3 + depth * 5) % 7 - 3; }
__host__ __device__ int right_at(int depth, int column) { return (depth + column * 2) % 5 - 2; }

template <int kColumns, int kDepth, int kCount = kIdiomValues>
int product_at(int index) {
  int sum = 0;
  for (int k = 0; k < kDepth; ++k)
    sum += left_at(index / kColumns, k) * right_at(k, index % kColumns);
  return index < kCount ? sum : 0;
}

template <int kM, int kN, int kK, class Stored, class Sum, class Layout, class Operand = Stored>
__global__ void tile_product(int* out) {
  constexpr bool kByRows = std::is_same_v<Layout, wmma::row_major>;
  __shared__ __align__(32) Stored a[32 * 32], b[32 * 32];
  __shared__ __align__(32) Sum sums[kM * kN];
  for (int i = threadIdx.x; i < 32 * 32; i += 32) {
    const int row = kByRows ? i / 32 : i % 32, column = kByRows ? i % 32 : i / 32;
    a[i] = Stored(float(left_at(row, column)));
    b[i] = Stored(float(right_at(row, column)));
  }
  __syncwarp();
  wmma::fragment<wmma::matrix_a, kM, kN, kK, Operand, Layout> left;
  wmma::fragment<wmma::matrix_b, kM, kN, kK, Operand, Layout> right;
  wmma::fragment<wmma::accumulator, kM, kN, kK, Sum> product;
  wmma::fill_fragment(product, Sum(0.0F));
  wmma::load_matrix_sync(left, a, 32);
  wmma::load_matrix_sync(right, b, 32);
  wmma::mma_sync(product, left, right, product);
  wmma::store_matrix_sync(sums, product, kN, wmma::mem_row_major);
  __syncwarp();
  for (int i = threadIdx.x; i < kM * kN; i += 32) out[i] = int(float(sums[i]));
}

__global__ void groups(int* out) {
  const auto tile = cg::tiled_partition<8>(cg::this_thread_block());
  const int own = threadIdx.x;
  out[own] = cg::reduce(tile, own, cg::plus<int>()) + 1000 * cg::inclusive_scan(tile, 1);
  if (own % 3 == 0) out[own] += 100000 * (cg::coalesced_threads().thread_rank() == own % 32 / 3);
}

__global__ void histogram(int* out) {
  __shared__ int bins[16];
  __shared__ __nv_bfloat162 halves;
  if (threadIdx.x < 16) bins[threadIdx.x] = 0;
  if (threadIdx.x == 0) halves = {0, 0};
  __syncthreads();
  atomicAdd(&bins[threadIdx.x % 16], 1);
  atomicAdd(&halves, __nv_bfloat162{1, 2});
  __syncthreads();
  atomicAdd(&out[threadIdx.x],
            bins[threadIdx.x % 16] + int(halves.y) + __syncthreads_count(threadIdx.x < 5));
}

__global__ void locked_sum(int* out) {
  ::cuda::atomic_ref<int, ::cuda::thread_scope_device> lock(out[0]);
  while (lock.exchange(1, ::cuda::memory_order_acquire) != 0) continue;
  out[1] += 1;
  lock.store(0, ::cuda::memory_order_release);
}

__global__ void last_block_sums(int* out) {
  __shared__ bool is_last;
  if (threadIdx.x == 0) {
    out[2 + blockIdx.x] = 1;
    __threadfence();
    is_last = atomicInc(reinterpret_cast<unsigned*>(out), gridDim.x - 1) == gridDim.x - 1;
  }
  __syncthreads();
  if (is_last) atomicAdd(&out[1], atomicExch(&out[2 + threadIdx.x], 0));
}

__noinline__ __device__ int squared(int x) { return x * x; }
__noinline__ __device__ int negated(int x) { return -x; }
__device__ int (*const kFunctions[])(int) = {squared, negated};
__constant__ short kOffsets[4] = {7, -8, 9, -10};

__global__ void calls(int* out) {
  out[threadIdx.x] =
      kFunctions[threadIdx.x % 2](squared(threadIdx.x % 9)) + kOffsets[threadIdx.x % 4];
}

__global__ void bulk_copy(int* out) {
  __shared__ alignas(16) int stage[kIdiomValues];
  __shared__ ::cuda::barrier<::cuda::thread_scope_block> barrier;
  const cg::thread_block block = cg::this_thread_block();
  if (threadIdx.x == 0) init(&barrier, blockDim.x);
  out[threadIdx.x] = threadIdx.x;
  block.sync();
  ::cuda::memcpy_async(block, stage, out, ::cuda::aligned_size_t<16>(sizeof(stage)), barrier);
  barrier.arrive_and_wait();
  out[threadIdx.x] = stage[kIdiomValues - 1 - threadIdx.x];
}

__global__ void __cluster_dims__(4) cluster_sum(int* out) {
  __shared__ int total;
  const cg::cluster_group cluster = cg::this_cluster();
  if (threadIdx.x == 0) total = 0;
  cluster.sync();
  atomicAdd(cluster.map_shared_rank(&total, (cluster.block_rank() + 1) % 4), int(blockIdx.x));
  cluster.sync();
  out[blockIdx.x * 32 + threadIdx.x] = total;
}

template <auto kKernel, int kBlocks, int kThreads>
void launch(int* out) {
  kKernel<<<kBlocks, kThreads>>>(out);
}

using Rows = wmma::row_major;
using Columns = wmma::col_major;

}  // namespace

std::vector<Idiom> idioms() {
  return {
      {"wmma fp16", launch<tile_product<16, 16, 16, half, float, Rows>, 1, 32>, product_at<16, 16>},
      {"wmma fp16 sums", launch<tile_product<32, 8, 16, half, half, Columns>, 1, 32>,
       product_at<8, 16>},
      {"wmma bf16", launch<tile_product<8, 32, 16, __nv_bfloat16, float, Columns>, 1, 32>,
       product_at<32, 16>},
      {"wmma tf32",
       launch<tile_product<16, 16, 8, float, float, Rows, wmma::precision::tf32>, 1, 32>,
       product_at<16, 8>},
      {"wmma int8", launch<tile_product<16, 16, 16, signed char, int, Columns>, 1, 32>,
       product_at<16, 16>},
      {"wmma fp64", launch<tile_product<8, 8, 4, double, double, Rows>, 1, 32>,
       product_at<8, 4, 64>},
      {"groups", launch<groups, 1, 256>,
       [](int i) { return i / 8 * 64 + 28 + 1000 * (i % 8 + 1) + (i % 3 == 0 ? 100000 : 0); }},
      {"histogram", launch<histogram, 3, 64>, [](int i) { return i < 64 ? 3 * (4 + 128 + 5) : 0; }},
      {"lock", launch<locked_sum, 3, 40>, [](int i) { return i == 1 ? 120 : 0; }},
      {"last block", launch<last_block_sums, 9, 9>, [](int i) { return i == 1 ? 9 : 0; }},
      {"calls", launch<calls, 1, 256>,
       [](int i) {
         const int square = i % 9 * (i % 9);
         return i % 2 == 0 ? square * square + 7 + i % 4 : -square - 7 - i % 4;
       }},
      {"bulk copy", launch<bulk_copy, 1, 256>, [](int i) { return kIdiomValues - 1 - i; }},
      {"cluster", launch<cluster_sum, 8, 32>,
       [](int i) { return 32 * (i / 128 * 4 + (i / 32 + 3) % 4); }},
  };
}

}  // namespace plumbline::emulator
