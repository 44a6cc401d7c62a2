#pragma once

#include <atomic>
#include <functional>
#include <thread>

namespace plumbline {

// Calls `on_silence` once, on a thread of its own, if `seconds` pass without a beat. It counts its
// own ticks and not the clock, so time that the process spends suspended is not silence.
class Watchdog {
 public:
  Watchdog(double seconds, std::function<void()> on_silence);

  void beat() { heard_ = true; }

 private:
  std::atomic<bool> heard_ = false;
  std::jthread thread_;
};

}  // namespace plumbline
