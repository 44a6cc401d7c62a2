// CUB's device-wide algorithms. In the scan and the sort, blocks wait for the blocks before them.
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_reduce.cuh>
#include <cub/device/device_scan.cuh>

template <class Algorithm>
int with_scratch(Algorithm algorithm) {
  size_t bytes = 0;
  void* scratch = nullptr;
  cudaError_t status = algorithm(scratch, bytes);
  if (status == cudaSuccess) status = cudaMalloc(&scratch, bytes);
  if (status == cudaSuccess) status = algorithm(scratch, bytes);
  cudaFree(scratch);
  return status;
}

extern "C" int sum(const int* in, int* out, int count) {
  return with_scratch([&](void* scratch, size_t& bytes) {
    return cub::DeviceReduce::Sum(scratch, bytes, in, out, count);
  });
}

extern "C" int scan(const int* in, int* out, int count) {
  return with_scratch([&](void* scratch, size_t& bytes) {
    return cub::DeviceScan::InclusiveSum(scratch, bytes, in, out, count);
  });
}

extern "C" int sort(const int* in, int* out, int count) {
  return with_scratch([&](void* scratch, size_t& bytes) {
    return cub::DeviceRadixSort::SortKeys(scratch, bytes, in, out, count);
  });
}
