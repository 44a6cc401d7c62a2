#include "kernels/cuda/gpu/gpu_runtime.h"

#include <cuda.h>

#include <algorithm>
#include <cstring>

namespace plumbline::cuda {

GpuRuntime::GpuRuntime(std::optional<Arch> arch) {
  int device = 0;
  check(cudaGetDevice(&device), "cudaGetDevice");
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, device), "cudaGetDeviceProperties");
  name_ = properties.name;
  const bool hopper = properties.major == 9 && properties.minor == 0;
  if (properties.major < 8 || (arch == Arch::sm90a && !hopper)) {
    throw std::runtime_error(name_ + " has compute capability " + std::to_string(properties.major) +
                             "." + std::to_string(properties.minor) + ", but the kernels need " +
                             (arch == Arch::sm90a ? "9.0" : "8.0 or more"));
  }
  chip_ = {.arch = arch.value_or(hopper ? Arch::sm90a : Arch::sm80),
           .multiprocessors = properties.multiProcessorCount,
           .shared_bytes = static_cast<int>(properties.sharedMemPerBlockOptin),
           .l2_bytes = properties.l2CacheSize,
           // What cuBLAS recommends.
           .gemm_workspace_bytes = (properties.major >= 9 ? 32 : 4) << 20};

  // A blocking stream, so that a user's kernel on the default stream is still ordered with it.
  check(cudaStreamCreate(&stream_), "cudaStreamCreate");
  own_stream_.reset(stream_);
}

Buffer GpuRuntime::allocate(int64_t bytes) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, std::max<int64_t>(bytes, 1)), "cudaMalloc");
  return {static_cast<std::byte*>(memory), Destroyer<void*, cudaFree>()};
}

void GpuRuntime::copy(void* to, const void* from, int64_t bytes, cudaMemcpyKind kind) {
  check(cudaMemcpyAsync(to, from, bytes, kind, stream()), "cudaMemcpyAsync");
  check(cudaStreamSynchronize(stream()), "cudaStreamSynchronize");
}

void GpuRuntime::upload(void* device, const void* host, int64_t bytes) {
  copy(device, host, bytes, cudaMemcpyHostToDevice);
}

void GpuRuntime::download(void* host, const void* device, int64_t bytes) {
  copy(host, device, bytes, cudaMemcpyDeviceToHost);
}

TensorMap GpuRuntime::tensor_map(const TensorMapLayout& layout) {
  // Looked up, because linking the driver would keep this library from loading without one.
  void* encode = nullptr;
  check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &encode, 12000,
                                         cudaEnableDefault, nullptr),
        "cudaGetDriverEntryPointByVersion");
  if (encode == nullptr) throw std::runtime_error("the driver has no cuTensorMapEncodeTiled");

  const std::array<cuuint32_t, 4> box = {64, layout.box_rows, 1, 1};
  const std::array<cuuint32_t, 4> steps = {1, 1, 1, 1};
  CUtensorMap encoded{};
  const CUresult status = reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(encode)(
      &encoded, CU_TENSOR_MAP_DATA_TYPE_UINT16, layout.sizes.size(), const_cast<void*>(layout.data),
      layout.sizes.data(), layout.byte_strides.data(), box.data(), steps.data(),
      CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
      CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    throw std::runtime_error("cuTensorMapEncodeTiled: CUresult " + std::to_string(status));
  }
  TensorMap map{};
  static_assert(sizeof(encoded) == sizeof(map.opaque));
  std::memcpy(map.opaque, &encoded, sizeof(encoded));
  return map;
}

std::shared_ptr<const GemmPlan> GpuRuntime::plan_gemm(const Gemm& gemm) {
  return gemms_.find_or(gemm, [&] {
    if (!lt_handle_) lt_handle_ = make_lt_handle();
    return make_lt_plan(lt_handle_.get(), stream_, gemm, chip_.gemm_workspace_bytes);
  });
}

std::function<void()> GpuRuntime::record(const std::function<void()>& launches) {
  check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeRelaxed), "cudaStreamBeginCapture");
  std::exception_ptr failure;
  try {
    launches();
  } catch (...) {
    failure = std::current_exception();
  }
  // The capture must end either way, or the stream is lost to the cases that follow.
  cudaGraph_t captured = nullptr;
  const cudaError_t ended = cudaStreamEndCapture(stream_, &captured);
  const Owned<cudaGraph_t, cudaGraphDestroy> graph(captured);
  if (failure) std::rethrow_exception(failure);
  check(ended, "cudaStreamEndCapture");

  cudaGraphExec_t instance = nullptr;
  check(cudaGraphInstantiateWithFlags(&instance, graph.get(), 0), "cudaGraphInstantiateWithFlags");
  const std::shared_ptr<CUgraphExec_st> replay(instance, cudaGraphExecDestroy);
  check(cudaGraphUpload(instance, stream_), "cudaGraphUpload");
  return [this, replay] { check(cudaGraphLaunch(replay.get(), stream_), "cudaGraphLaunch"); };
}

void GpuRuntime::enqueue(const Call& call, const Grid& grid) {
  constexpr int kDefaultSharedBytes = 48 << 10;
  int& allowed = allowed_shared_bytes_.try_emplace(call.kernel, kDefaultSharedBytes).first->second;
  if (grid.shared_bytes > allowed) {
    check(cudaFuncSetAttribute(call.kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               grid.shared_bytes),
          "cudaFuncSetAttribute");
    allowed = grid.shared_bytes;
  }
  cudaLaunchAttribute early{};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(grid.blocks));
  config.blockDim = dim3(grid.threads);
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = stream();
  config.attrs = &early;
  config.numAttrs = grid.starts_early ? 1 : 0;
  void* args = const_cast<void*>(call.args);
  check(cudaLaunchKernelExC(&config, call.kernel, &args), "cudaLaunchKernelExC");
}

}  // namespace plumbline::cuda
