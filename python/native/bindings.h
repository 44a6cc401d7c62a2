#pragma once

#include <nanobind/nanobind.h>

namespace plumbline {

// Each adds its part of plumbline._native, which _native.pyi describes.
void bind_noise(nanobind::module_& module);
void bind_array_verdict(nanobind::module_& module);
void bind_dump_verdict(nanobind::module_& module);
void bind_op_verdict(nanobind::module_& module);
void bind_emulator(nanobind::module_& module);
void bind_problem(nanobind::module_& module);

}  // namespace plumbline
