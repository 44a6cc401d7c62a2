#include <cuda.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cstring>

#include "kernels/emulator/cudart/api.h"
#include "kernels/emulator/tensor_map.h"

namespace plumbline::emulator {
namespace {

size_t memory_of_the_host() { return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE); }

int attribute_of(cudaDeviceAttr attribute) {
  const Chip& chip = runtime_state().chip;
  // clang-format off
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: return chip.arch / 10;
    case cudaDevAttrComputeCapabilityMinor: return 0;
    case cudaDevAttrMultiProcessorCount: return chip.multiprocessors;
    case cudaDevAttrWarpSize: return kLanes;
    case cudaDevAttrMaxThreadsPerBlock: case cudaDevAttrMaxBlockDimX:
    case cudaDevAttrMaxBlockDimY: return kMostBlockThreads;
    case cudaDevAttrMaxBlockDimZ: return 64;
    case cudaDevAttrMaxGridDimX: return INT32_MAX;
    case cudaDevAttrMaxGridDimY: case cudaDevAttrMaxGridDimZ: return 65535;
    case cudaDevAttrMaxThreadsPerMultiProcessor: return kMostResidentThreads;
    case cudaDevAttrMaxBlocksPerMultiprocessor: return kMostResidentBlocks;
    case cudaDevAttrMaxRegistersPerBlock:
    case cudaDevAttrMaxRegistersPerMultiprocessor: return kRegisterFile;
    case cudaDevAttrMaxSharedMemoryPerBlock: return kDefaultSharedBytes;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: return chip.shared_bytes;
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: return chip.shared_bytes + kSystemSharedBytes;
    case cudaDevAttrReservedSharedMemoryPerBlock: return kSystemSharedBytes;
    case cudaDevAttrTotalConstantMemory: return 64 << 10;
    case cudaDevAttrL2CacheSize: return static_cast<int>(chip.l2_bytes);
    case cudaDevAttrClusterLaunch: return chip.arch >= 90 ? 1 : 0;
    case cudaDevAttrCooperativeLaunch: case cudaDevAttrUnifiedAddressing:
    case cudaDevAttrManagedMemory: case cudaDevAttrMemoryPoolsSupported: return 1;
    default: throw Refusal(fmt::format("device attribute {} is not emulated", int{attribute}));
  }
  // clang-format on
}

void describe_device(cudaDeviceProp& device) {
  device = {};
  std::strncpy(device.name, runtime_state().chip.name, sizeof(device.name) - 1);
  device.totalGlobalMem = memory_of_the_host();
  device.major = attribute_of(cudaDevAttrComputeCapabilityMajor);
  device.multiProcessorCount = attribute_of(cudaDevAttrMultiProcessorCount);
  device.warpSize = kLanes;
  device.maxThreadsPerBlock = kMostBlockThreads;
  for (int axis = 0; axis < 3; ++axis) {
    device.maxThreadsDim[axis] = attribute_of(cudaDeviceAttr(cudaDevAttrMaxBlockDimX + axis));
    device.maxGridSize[axis] = attribute_of(cudaDeviceAttr(cudaDevAttrMaxGridDimX + axis));
  }
  device.maxThreadsPerMultiProcessor = kMostResidentThreads;
  device.maxBlocksPerMultiProcessor = kMostResidentBlocks;
  device.regsPerBlock = device.regsPerMultiprocessor = kRegisterFile;
  device.sharedMemPerBlock = kDefaultSharedBytes;
  device.sharedMemPerBlockOptin = attribute_of(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  device.sharedMemPerMultiprocessor = attribute_of(cudaDevAttrMaxSharedMemoryPerMultiprocessor);
  device.reservedSharedMemPerBlock = kSystemSharedBytes;
  device.totalConstMem = attribute_of(cudaDevAttrTotalConstantMemory);
  device.l2CacheSize = attribute_of(cudaDevAttrL2CacheSize);
  device.clusterLaunch = attribute_of(cudaDevAttrClusterLaunch);
  device.cooperativeLaunch = device.unifiedAddressing = device.managedMemory = 1;
}

// cuTensorMapEncodeTiled. An error of the driver's is no more 0 than one of the runtime's.
constexpr auto kEncodeTiled = [](CUtensorMap* encoded, uint32_t type, uint32_t rank, void* address,
                                 const uint64_t* sizes, const uint64_t* byte_strides,
                                 const uint32_t* box, const uint32_t* steps, uint32_t interleave,
                                 uint32_t swizzle, uint32_t /*l2_promotion*/, uint32_t fill) {
  const TensorMap map = make_tensor_map({.address = address_of(address),
                                         .type = type,
                                         .sizes = {sizes, rank},
                                         .byte_strides = byte_strides,
                                         .box = box,
                                         .steps = steps,
                                         .interleave = interleave,
                                         .swizzle = swizzle,
                                         .fills_with_nan = fill != 0});
  std::memcpy(encoded, &map, sizeof(map));
};

void find_driver_function(const char* name, void** function,
                          cudaDriverEntryPointQueryResult* found) {
  *function = name[0] == 'c' && name[1] == 'u' ? runtime_functions().find(name) : nullptr;
  if (*function == nullptr) throw Refusal(fmt::format("{} is not emulated", name));
  if (found != nullptr) *found = cudaDriverEntryPointSuccess;
}

}  // namespace

void add_device_functions(RuntimeFunctions& functions) {
  functions.add(
      "cudaDeviceSynchronize cudaStreamSynchronize cudaStreamQuery cudaStreamDestroy "
      "cudaStreamWaitEvent cudaEventRecord cudaEventRecordWithFlags cudaEventSynchronize "
      "cudaEventQuery cudaEventDestroy cudaFuncSetCacheConfig cudaDeviceSetCacheConfig "
      "cudaDeviceSetLimit cudaMemPrefetchAsync cudaMemAdvise cudaProfilerStart cudaProfilerStop",
      [] {});
  functions.add(
      "cudaStreamCreate cudaStreamCreateWithFlags cudaStreamCreateWithPriority cudaEventCreate "
      "cudaEventCreateWithFlags",
      [](void** handle) { *handle = &runtime_state(); });
  functions.add("cudaStreamIsCapturing", [](cudaStream_t, cudaStreamCaptureStatus* status) {
    *status = cudaStreamCaptureStatusNone;
  });
  functions.add("cudaGetDevice", [](int* device) { *device = 0; });
  functions.add("cudaGetDeviceCount", [](int* count) { *count = 1; });
  functions.add("cudaSetDevice",
                [](int device) { return device == 0 ? cudaSuccess : cudaErrorInvalidDevice; });
  functions.add("cudaDriverGetVersion cudaRuntimeGetVersion",
                [](int* version) { *version = CUDART_VERSION; });
  functions.add("cudaMemGetInfo", [](size_t* available, size_t* total) {
    *available = *total = memory_of_the_host();
  });
  functions.add("cudaDeviceGetAttribute",
                [](int* value, cudaDeviceAttr attribute) { *value = attribute_of(attribute); });
  // The struct differs between major versions, and so does the name.
  functions.add(CUDART_VERSION < 13000 ? "cudaGetDeviceProperties_v2" : "cudaGetDeviceProperties",
                [](cudaDeviceProp* device) { describe_device(*device); });
  functions.add("cuTensorMapEncodeTiled", kEncodeTiled);
  functions.add("cudaGetDriverEntryPoint", [](const char* name, void** function, uint64_t /*flags*/,
                                              cudaDriverEntryPointQueryResult* found) {
    find_driver_function(name, function, found);
  });
  functions.add(
      "cudaGetDriverEntryPointByVersion",
      [](const char* name, void** function, unsigned /*version*/, uint64_t /*flags*/,
         cudaDriverEntryPointQueryResult* found) { find_driver_function(name, function, found); });
}

}  // namespace plumbline::emulator
