#pragma once

#include <functional>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "harness/backends/device.h"

namespace plumbline {

// A kernel or a roof probe, and the samples taken of it.
struct Contender {
  Device* device = nullptr;
  std::function<void()> call;      // enqueues one call
  std::function<void()> enter;     // before each sample, untimed
  int64_t most_calls = INT64_MAX;  // after one enter(), the warm-up's included

  int64_t calls_per_sample = 1;
  std::vector<double> samples;  // seconds per call, one for each round
  bool throttled = false;
  bool waited_for_host = false;
};

struct RoofReading {
  std::string probe;
  double rate = 0;  // bytes or FLOPs per second; 0 if the device has no such probe
  double spread = 0;
};

// The probes of one roof. They are kept from case to case, since they own large buffers.
class RoofMeter {
 public:
  RoofMeter(Device& device, Roof roof, DType dtype);

  // Forgets earlier samples, and adds a contender for each probe.
  void join(std::vector<Contender*>& contenders, const std::function<void()>& enter);
  // After the rounds: the probe with the best median.
  RoofReading reading() const;
  // Runs one probe, untimed.
  void run_once();

 private:
  Device& device_;
  std::vector<RoofProbe> probes_;
  std::vector<Contender> contenders_;
};

class RoofMeters {
 public:
  // Back ends on one device share its meters.
  RoofMeter& of(Device& device, Roof roof, DType dtype);

 private:
  std::map<std::tuple<std::string, Roof, DType>, RoofMeter> meters_;
};

}  // namespace plumbline
