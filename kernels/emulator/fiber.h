#pragma once

#include <boost/context/stack_context.hpp>
#include <cstddef>

namespace plumbline::cuda::emulator {

// A stack on which one CUDA thread runs. It is built on Boost.Context's bare switch, as Boost's own
// fiber class cannot be restarted and, as packaged, does not tell AddressSanitizer about stacks.
class Fiber {
 public:
  Fiber();
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  ~Fiber();

  // Abandons what was running without unwinding it. `body` must not throw.
  void restart(void (*body)());
  // Runs the fiber until it yields or its body returns.
  void resume();
  // Called on the fiber.
  void yield();

 private:
  boost::context::stack_context stack_;
  size_t stagger_;
  void (*body_)() = nullptr;
  void* other_side_ = nullptr;  // the context that is not running: the fiber's or its caller's
  const void* caller_stack_ = nullptr;
  size_t caller_stack_bytes_ = 0;
  bool running_ = false;
};

}  // namespace plumbline::cuda::emulator
