#pragma once

#include <functional>
#include <memory>

#include "harness/backends/backend.h"
#include "kernels/cpu/plan.h"

namespace plumbline {

// The kernels of kernels/cpu, on OpenMP's threads. The environment variable PLUMBLINE_CPU_ISA names
// an instruction set to use in place of the fastest; one that the host lacks is an InputError.
std::shared_ptr<Backend> make_cpu_backend();

// The same back end, with plans from elsewhere.
std::shared_ptr<Backend> cpu_backend_with(std::function<cpu::Plan(const Op&)> planner);

// The fp64 reference as a kernel: slow, and rounded once.
std::shared_ptr<Backend> make_reference_backend();

}  // namespace plumbline
