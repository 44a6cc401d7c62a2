#pragma once

#include <stdexcept>

namespace plumbline::emulator {

// Something that would trap, hang or race on a GPU.
class Fault : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Code that is malformed or not emulated. None of it has run.
class Refusal : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace plumbline::emulator
