#include "kernels/emulator/fiber.h"

#include <boost/context/detail/fcontext.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace plumbline::cuda::emulator {
namespace {

namespace context = boost::context::detail;

constexpr size_t kStackBytes = 256 << 10;

#ifdef __SANITIZE_ADDRESS__
constexpr auto start_switch = __sanitizer_start_switch_fiber;
constexpr auto finish_switch = __sanitizer_finish_switch_fiber;
constexpr auto forget_frames = __asan_unpoison_memory_region;
#else
void start_switch(void** /*saved*/, const void* /*stack*/, size_t /*bytes*/) {}
void finish_switch(void* /*saved*/, const void** /*stack*/, size_t* /*bytes*/) {}
void forget_frames(const void* /*stack*/, size_t /*bytes*/) {}
#endif

const void* bottom_of(const boost::context::stack_context& stack) {
  return static_cast<const char*>(stack.sp) - stack.size;
}

// Stacks that all began at a page boundary would compete for the same few cache sets.
size_t next_stagger() {
  static size_t fibers = 0;
  return fibers++ % 32 * 320;
}

}  // namespace

Fiber::Fiber()
    : stack_(boost::context::protected_fixedsize_stack(kStackBytes).allocate()),
      stagger_(next_stagger()) {}

Fiber::~Fiber() {
  forget_frames(bottom_of(stack_), stack_.size);
  boost::context::protected_fixedsize_stack(kStackBytes).deallocate(stack_);
}

void Fiber::restart(void (*body)()) {
  body_ = body;
  if (other_side_ != nullptr && !running_) return;  // it is parked in the loop below
  forget_frames(bottom_of(stack_), stack_.size);
  running_ = false;
  const auto entry = [](context::transfer_t from) {
    Fiber& self = *static_cast<Fiber*>(from.data);
    self.other_side_ = from.fctx;
    finish_switch(nullptr, &self.caller_stack_, &self.caller_stack_bytes_);
    while (true) {
      self.running_ = true;
      self.body_();
      self.running_ = false;
      self.yield();
    }
  };
  other_side_ = context::make_fcontext(static_cast<char*>(stack_.sp) - stagger_,
                                       stack_.size - stagger_, entry);
}

void Fiber::resume() {
  void* saved = nullptr;
  start_switch(&saved, bottom_of(stack_), stack_.size);
  other_side_ = context::jump_fcontext(other_side_, this).fctx;
  finish_switch(saved, nullptr, nullptr);
}

void Fiber::yield() {
  void* saved = nullptr;
  start_switch(&saved, caller_stack_, caller_stack_bytes_);
  other_side_ = context::jump_fcontext(other_side_, nullptr).fctx;
  finish_switch(saved, &caller_stack_, &caller_stack_bytes_);
}

}  // namespace plumbline::cuda::emulator
