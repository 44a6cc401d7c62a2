// Ordinary CUDA, with the mistakes that people make in it.

#include <cooperative_groups.h>
#include <cuda_pipeline.h>

#include <cassert>
#include <cuda/barrier>

#include "kernels/emulator/machine/global_memory.h"
#include "tests/kernels/emulator/kernels.h"

#pragma nv_diag_suppress static_var_with_dynamic_init

namespace plumbline::emulator {
namespace {

namespace cg = cooperative_groups;

__global__ void twice(bool faulty, const float* in, float* out) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= kPlantedValues + (faulty ? 1 : 0)) return;
  const float value = in[i];  // unmasked_load
  out[i] = 2 * value;
}

__global__ void block_sum(bool faulty, const float* in, float* out) {
  __shared__ float sums[128];
  sums[threadIdx.x] = in[threadIdx.x];
  __syncthreads();
  for (int half = 64; half > 0; half /= 2) {
    if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];  // missing_syncthreads
    if (!faulty) __syncthreads();
  }
  if (threadIdx.x == 0) out[0] = sums[0];
}

__global__ void warp_rotation(bool faulty, const float* in, float* out) {
  __shared__ float values[32];
  values[threadIdx.x] = in[threadIdx.x];
  if (!faulty) __syncwarp();
  out[threadIdx.x] = values[(threadIdx.x + 1) % 32];  // missing_syncwarp
}

__global__ void staged_copy(bool faulty, const float* in, float* out) {
  __shared__ float stage[64];
  __pipeline_memcpy_async(&stage[threadIdx.x], &in[threadIdx.x], sizeof(float));
  __pipeline_commit();
  if (!faulty) __pipeline_wait_prior(0);
  __syncthreads();
  out[threadIdx.x] = stage[63 - threadIdx.x];  // missing_wait
}

__global__ void last_row(bool faulty, const char* table, int row, int stride, float* out) {
  const int64_t offset = faulty ? int(unsigned(row) * stride) : int64_t{row} * stride;
  out[0] = table[offset] + 1;  // offset_of_32_bits
}

__global__ void stencil(bool faulty, const float* in, float* out) {
  __shared__ float tile[64];
  tile[threadIdx.x] = in[threadIdx.x];
  __syncthreads();
  const int right = faulty ? threadIdx.x + 1 : min(threadIdx.x + 1, 63);
  out[threadIdx.x] = tile[right];  // shared_overrun
}

__global__ void wide_load(bool faulty, const float* in, float* out) {
  const float4 four = *reinterpret_cast<const float4*>(in + (faulty ? 2 : 4));  // misaligned_vector
  out[0] = four.x + four.y + four.z + four.w;
}

__global__ void sum_of_warps(bool faulty, const float* in, float* out) {
  __shared__ float partial[32];
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = in[threadIdx.x];
  __syncthreads();
  if (threadIdx.x >= 32) return;
  float sum = partial[threadIdx.x];  // uninitialised_shared
  if (!faulty && threadIdx.x >= blockDim.x / 32) sum = 0;
  for (int lanes = 16; lanes > 0; lanes /= 2) sum += __shfl_xor_sync(~0U, sum, lanes);
  out[threadIdx.x] = sum;
}

__global__ void guarded_barrier(bool faulty, const float* in, float* out) {
  __shared__ float tile[128];
  tile[threadIdx.x] = in[threadIdx.x];
  if (threadIdx.x < (faulty ? 64 : 128)) {
    __syncthreads();  // divergent_barrier
    out[threadIdx.x] = tile[threadIdx.x / 2];
  }
}

__global__ void short_warp_sum(bool faulty, const float* in, float* out) {
  if (faulty && threadIdx.x >= 20) return;
  float sum = threadIdx.x < 20 ? in[threadIdx.x] : 0;
  for (int lanes = 16; lanes > 0; lanes /= 2)
    sum += __shfl_down_sync(~0U, sum, lanes);  // shuffle_from_ended_lane
  if (threadIdx.x == 0) out[0] = sum;
}

__global__ void halving(bool faulty, const float* in, float* out) {
  float sum = 0;
  for (int n = 8; n > 0; n = faulty ? (n + 1) / 2 : n / 2) sum += in[n];  // endless_loop
  out[0] = sum;
}

__global__ void counted_barrier(bool faulty, const float* in, float* out) {
  __shared__ ::cuda::barrier<::cuda::thread_scope_block> barrier;
  if (threadIdx.x == 0) init(&barrier, blockDim.x + (faulty ? 1 : 0));
  __syncthreads();
  barrier.arrive_and_wait();  // wrong_arrival_count
  out[threadIdx.x] = in[threadIdx.x];
}

__global__ void __cluster_dims__(2) neighbours(bool faulty, const float* in, float* out) {
  __shared__ float value;
  const cg::cluster_group cluster = cg::this_cluster();
  value = in[blockIdx.x];
  cluster.sync();
  const float* other = cluster.map_shared_rank(&value, cluster.block_rank() ^ 1);
  out[blockIdx.x] = *other;  // missing_cluster_sync
  if (!faulty) cluster.sync();
}

__global__ void own_table(bool faulty, const float* in, float* out) {
  float table[16];
  for (int i = 0; i < 16; ++i) table[i] = in[i];
  out[0] = table[int(in[0]) + (faulty ? 15 : 14)];  // local_overrun
}

__global__ void asserting(bool faulty, const float* in, float* out) {
  assert(!faulty);  // failed_assertion
  out[0] = in[0];
}

template <auto kKernel, int kBlocks, int kThreads>
void launch(bool faulty, const float* in, float* out) {
  kKernel<<<kBlocks, kThreads>>>(faulty, in, out);
}

void launch_last_row(bool faulty, const float* /*in*/, float* out) {
  const DevicePointer table = allocate_global((int64_t{1} << 31) + 1, "table", 0);
  last_row<<<1, 1>>>(faulty, reinterpret_cast<const char*>(table.get()), 1 << 16, 1 << 15, out);
}

}  // namespace

std::vector<PlantedFault> planted_faults() {
  return {
      {"unmasked_load", "4 bytes at offset 4000 of in, which has 4000", launch<twice, 4, 256>, 2},
      {"missing_syncthreads", "a barrier is missing", launch<block_sum, 1, 128>, 128},
      {"missing_syncwarp", "race in shared memory", launch<warp_rotation, 1, 32>, 1},
      {"missing_wait", "an asynchronous copy writes", launch<staged_copy, 1, 64>, 1},
      {"offset_of_32_bits", "a 32-bit offset may have wrapped", launch_last_row, 1},
      {"shared_overrun", "at offset 256 of a shared variable", launch<stencil, 1, 64>, 1},
      {"misaligned_vector", "misaligned access of 16", launch<wide_load, 1, 1>, 4},
      {"uninitialised_shared", "uninitialised shared memory", launch<sum_of_warps, 1, 96>, 3},
      {"divergent_barrier", "divergent barrier", launch<guarded_barrier, 1, 128>, 1},
      {"shuffle_from_ended_lane", "takes no part", launch<short_warp_sum, 1, 32>, 20},
      {"endless_loop", "endless loop", launch<halving, 1, 1>, 4},
      {"wrong_arrival_count", "deadlock", launch<counted_barrier, 1, 64>, 1},
      {"missing_cluster_sync", "a cluster barrier is missing", launch<neighbours, 2, 1>, 1},
      {"local_overrun", "local memory overrun", launch<own_table, 1, 1>, 1},
      {"failed_assertion", "!faulty", launch<asserting, 1, 1>, 1},
  };
}

}  // namespace plumbline::emulator
