#pragma once

#include <memory>

#include "harness/backends/backend.h"
#include "kernels/api/plumbline_plugin.h"

namespace plumbline {

// What a library's plumbline_plugin() returns to offer a back end of ours under `name`, so
// that a later build can run it as its baseline. One library exports one back end. With
// `use_stream` it is a GPU's, and is told its stream before each call.
const PlumblinePlugin* export_as_plugin(const char* name, std::shared_ptr<Backend> (*make)(),
                                        void (*use_stream)(void* stream) = nullptr);

}  // namespace plumbline
