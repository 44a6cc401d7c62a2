#pragma once

// All that device code may use of CUDA, besides <cmath>. For nvcc these are the wrappers of this
// folder, which hold every line of inline PTX; for a host compiler they are software models, in
// the header that the emulator's build names.

#ifdef __CUDACC__
#include "kernels/cuda/ptx/memory.cuh"
#include "kernels/cuda/ptx/mma.cuh"
#include "kernels/cuda/ptx/numbers.cuh"
#include "kernels/cuda/ptx/threads.cuh"
#include "kernels/cuda/ptx/tma.cuh"
#include "kernels/cuda/ptx/wgmma.cuh"
#else
#include PLUMBLINE_PTX_MODELS
#endif
