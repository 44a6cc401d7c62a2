#pragma once

#include <stdexcept>

namespace plumbline::cuda::emulator {

// Something that would trap, hang or race on a GPU.
class Fault : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace plumbline::cuda::emulator
