#include "harness/sweep/roofs.h"

#include "harness/sweep/statistics.h"

namespace plumbline {

RoofMeter::RoofMeter(Device& device, Roof roof, DType dtype)
    : device_(device), probes_(device.probes(roof, dtype)), contenders_(probes_.size()) {}

void RoofMeter::join(std::vector<Contender*>& contenders, const std::function<void()>& enter) {
  for (size_t i = 0; i < probes_.size(); ++i) {
    // By reference: a probe may count its calls, to walk through its buffer.
    contenders_[i] = {.device = &device_, .call = std::ref(probes_[i].run), .enter = enter};
    contenders.push_back(&contenders_[i]);
  }
}

RoofReading RoofMeter::reading() const {
  RoofReading best;
  for (size_t i = 0; i < probes_.size(); ++i) {
    const std::vector<double>& samples = contenders_[i].samples;
    const double rate = probes_[i].amount / median(samples);
    if (rate > best.rate) best = {probes_[i].name, rate, relative_spread(samples)};
  }
  return best;
}

void RoofMeter::run_once() {
  if (!probes_.empty()) device_.time(std::ref(probes_.front().run));
}

RoofMeter& RoofMeters::of(Device& device, Roof roof, DType dtype) {
  if (roof != Roof::peak_rate) dtype = DType::f32;
  return meters_.try_emplace({device.info().name, roof, dtype}, device, roof, dtype).first->second;
}

}  // namespace plumbline
