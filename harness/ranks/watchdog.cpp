#include "harness/ranks/watchdog.h"

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <utility>

namespace plumbline {

Watchdog::Watchdog(double seconds, std::function<void()> on_silence)
    : thread_([this, seconds, on_silence = std::move(on_silence)](const std::stop_token& stop) {
        constexpr int kTicks = 50;
        const std::chrono::duration<double> tick(seconds / kTicks);
        std::mutex mutex;
        std::unique_lock lock(mutex);
        std::condition_variable_any stopped;
        for (int silent = 0; silent < kTicks; silent = heard_.exchange(false) ? 0 : silent + 1) {
          stopped.wait_for(lock, stop, tick, [] { return false; });
          if (stop.stop_requested()) return;
        }
        on_silence();
      }) {}

}  // namespace plumbline
