#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace plumbline {

// On stderr: one line redrawn in place on a terminal, and in a log a line for each step, or for
// every few of very many.
class ProgressBar {
 public:
  ProgressBar() = default;
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void show(int64_t done, int64_t total, const std::string& label);

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  double first_step_ = 0;  // when it began, in seconds
  bool drawn_ = false;
};

}  // namespace plumbline
