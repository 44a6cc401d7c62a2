#include <fmt/format.h>

#include <span>
#include <vector>

#include "kernels/emulator/cudart/api.h"
#include "kernels/emulator/launch.h"

namespace plumbline::emulator {
namespace {

// Of each <<<...>>> whose arguments are being evaluated.
thread_local std::vector<cudaLaunchConfig_t> open_launches;

const Program& kernel_of(const void* function) {
  return registered_kernel(runtime_state().chip, function);
}

int64_t most_dynamic_shared(const void* function) {
  return shared_opt_in(function).value_or(kDefaultSharedBytes -
                                          kernel_of(function).static_shared_bytes);
}

Launch launch_of(const cudaLaunchConfig_t& config) {
  const auto extent = [](const auto& each) { return Dim3{each.x, each.y, each.z}; };
  Launch launch = {.grid = extent(config.gridDim),
                   .block = extent(config.blockDim),
                   .shared_bytes = static_cast<int64_t>(config.dynamicSmemBytes)};
  for (const cudaLaunchAttribute& attribute : std::span(config.attrs, config.numAttrs)) {
    if (attribute.id == cudaLaunchAttributeClusterDimension) {
      launch.cluster = extent(attribute.val.clusterDim);
    } else if (attribute.id == cudaLaunchAttributeCooperative) {
      launch.cooperative = attribute.val.cooperative != 0;
    } else if (attribute.id == cudaLaunchAttributeProgrammaticStreamSerialization &&
               attribute.val.programmaticStreamSerializationAllowed != 0 &&
               runtime_state().chip.arch >= 90) {
      launch.overlap = Overlap::previous_launch;
    }
  }
  return launch;
}

// A GPU would only return an error for a bad launch, and few programs look at it.
void run_launch(const void* function, const Launch& launch, void** arguments) {
  const Program& program = kernel_of(function);
  if (const auto error = launch_error(runtime_state().chip, program, launch)) throw Fault(*error);
  if (launch.shared_bytes > most_dynamic_shared(function)) {
    throw Fault(fmt::format(
        "cannot launch {}: it asks for {} bytes of dynamic shared memory, and may have {} until "
        "cudaFuncSetAttribute allows more",
        program.name, launch.shared_bytes, most_dynamic_shared(function)));
  }
  run_kernel(runtime_state().chip, program, launch, arguments);
}

template <bool kCooperative>
constexpr auto kLaunch =
    [](const void* function, dim3 grid, dim3 block, void** arguments, size_t shared_bytes) {
      Launch launch = launch_of({grid, block, shared_bytes});
      launch.cooperative = kCooperative;
      run_launch(function, launch, arguments);
    };

cudaError_t set_attribute(const void* function, cudaFuncAttribute attribute, int value) {
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return cudaSuccess;
  const int64_t most = runtime_state().chip.shared_bytes - kernel_of(function).static_shared_bytes;
  if (value < 0 || value > most) return cudaErrorInvalidValue;
  shared_opt_in(function) = value;
  return cudaSuccess;
}

void get_attributes(cudaFuncAttributes* attributes, const void* function) {
  const Chip& chip = runtime_state().chip;
  const Program& program = kernel_of(function);
  const Dim3 most = program.most_threads.value_or(Dim3{kMostBlockThreads, 1, 1});
  int64_t threads = volume(program.required_threads.value_or(most));
  while (threads > kLanes && resident_blocks(chip, program, threads, 0) == 0) threads -= kLanes;
  // Its last fields differ between versions of CUDA.
  std::memset(attributes, 0, offsetof(cudaFuncAttributes, nonPortableClusterSizeAllowed));
  attributes->sharedSizeBytes = program.static_shared_bytes;
  attributes->localSizeBytes = program.declared_local_bytes;
  attributes->maxThreadsPerBlock = static_cast<int>(threads);
  attributes->numRegs = program.machine_code.value_or(MachineCode{}).registers;
  attributes->ptxVersion = program.arch;
  attributes->binaryVersion = chip.arch;
  attributes->maxDynamicSharedSizeBytes = static_cast<int>(most_dynamic_shared(function));
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes,
                                     cudaStream_t stream) {
  open_launches.push_back({grid, block, shared_bytes, stream});
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes,
                                       cudaStream_t* stream) {
  const cudaLaunchConfig_t& config = open_launches.back();
  std::tie(*grid, *block, *shared_bytes, *stream) =
      std::tie(config.gridDim, config.blockDim, config.dynamicSmemBytes, config.stream);
  open_launches.pop_back();
  return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void* func, dim3 gridDim, dim3 blockDim, void** args,
                             size_t sharedMem, cudaStream_t /*stream*/) {
  using Function = std::remove_const_t<decltype(kLaunch<false>)>;
  return Guarded<Function>::call(func, gridDim, blockDim, args, sharedMem);
}

cudaError_t __cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                               size_t shared_bytes, cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

void add_launch_functions(RuntimeFunctions& functions) {
  functions.add_unguarded("__cudaPushCallConfiguration", __cudaPushCallConfiguration);
  functions.add_unguarded("__cudaPopCallConfiguration", __cudaPopCallConfiguration);
  functions.add("cudaLaunchKernel __cudaLaunchKernel", kLaunch<false>);
  functions.add("cudaLaunchCooperativeKernel", kLaunch<true>);
  functions.add("cudaLaunchKernelExC",
                [](const cudaLaunchConfig_t* config, const void* function, void** arguments) {
                  run_launch(function, launch_of(*config), arguments);
                });
  functions.add("cudaFuncSetAttribute",
                [](const void* function, cudaFuncAttribute attribute, int value) {
                  return set_attribute(function, attribute, value);
                });
  functions.add("cudaFuncGetAttributes", [](cudaFuncAttributes* attributes, const void* function) {
    get_attributes(attributes, function);
  });
  functions.add(
      "cudaOccupancyMaxActiveBlocksPerMultiprocessor "
      "cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags",
      [](int* blocks, const void* function, int threads, int64_t shared_bytes) {
        *blocks = resident_blocks(runtime_state().chip, kernel_of(function), threads, shared_bytes);
      });
  functions.add("cudaOccupancyMaxActiveClusters",
                [](int* clusters, const void* function, const cudaLaunchConfig_t* config) {
                  *clusters = static_cast<int>(resident_clusters(
                      runtime_state().chip, kernel_of(function), launch_of(*config)));
                });
}

}  // namespace plumbline::emulator
