#pragma once

// Hopper's tensor memory accelerator, and the 8-byte barriers in shared memory that track it.

#include "kernels/cuda/ptx/tensor_map.h"
#include "kernels/cuda/ptx/threads.cuh"

namespace plumbline::cuda {

PLUMBLINE_DEVICE void mbarrier_init(SharedAddress barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

PLUMBLINE_DEVICE void mbarrier_arrive(SharedAddress barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// Arrives, and keeps the phase open until TMA has delivered `bytes` more.
PLUMBLINE_DEVICE void mbarrier_arrive_expecting(SharedAddress barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}

// Waits for the end of the phase of this parity. On a new barrier, parity 1 does not wait.
PLUMBLINE_DEVICE void mbarrier_wait(SharedAddress barrier, int parity) {
  asm volatile(
      "{\n"
      ".reg .pred ended;\n"
      "again:\n"
      "mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;\n"
      "@!ended bra again;\n"
      "}" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

// Makes this thread's writes to shared memory visible to TMA and wgmma.
PLUMBLINE_DEVICE void fence_async_proxy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Starts to load the box with this first element. `to` is aligned to 1024 bytes.
PLUMBLINE_DEVICE void tma_load(SharedAddress to, const TensorMap& map, SharedAddress barrier,
                               int column, int row, int head, int batch) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%3, %4, %5, %6}], [%2];" ::"r"(to),
      "l"(&map), "r"(barrier), "r"(column), "r"(row), "r"(head), "r"(batch)
      : "memory");
}

}  // namespace plumbline::cuda
