#include "harness/report/progress.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>

#include "harness/report/text.h"

namespace plumbline {

ProgressBar::~ProgressBar() {
  if (drawn_) std::fputs("\r\033[K", stderr);
}

void ProgressBar::show(int64_t done, int64_t total, const std::string& label) {
  constexpr int64_t kBarWidth = 20;
  constexpr int64_t kMostLogLines = 250;
  constexpr double kLeastEstimated = 2;  // seconds
  const auto elapsed = std::chrono::duration<double>(std::chrono::steady_clock::now() - start_);
  std::string status =
      fmt::format("{}/{} {:3.0f} s  {}", done + 1, total, elapsed.count(), printable(label));
  if (done == 0) first_step_ = elapsed.count();
  if (const double spent = elapsed.count() - first_step_; done > 0 && spent > kLeastEstimated) {
    status += fmt::format(", about {:.0f} s left",
                          spent * static_cast<double>(total - done) / static_cast<double>(done));
  }
  winsize window{};
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &window) != 0) {
    if (done % (1 + total / kMostLogLines) == 0) std::fputs((status + '\n').c_str(), stderr);
    return;
  }
  const std::string line =
      fmt::format("[{:.<{}}] {}", std::string(kBarWidth * done / total, '#'), kBarWidth, status);
  // A line that wrapped could not be redrawn.
  const size_t width = window.ws_col > 0 ? window.ws_col - 1 : 79;
  std::fputs(("\r\033[K" + printable(line.substr(0, width))).c_str(), stderr);
  drawn_ = true;
}

}  // namespace plumbline
