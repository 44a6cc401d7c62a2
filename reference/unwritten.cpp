// Ops whose reference is not written.

#include <stdexcept>

#include "reference/reference.h"

namespace plumbline::reference {

std::vector<Expected> compute(const TopKParams&, const Request&) {
  throw std::logic_error("no reference");
}

std::vector<Expected> compute(const RouteWeightsParams&, const Request&) {
  throw std::logic_error("no reference");
}

std::vector<Expected> compute(const ExpertsParams&, const Request&) {
  throw std::logic_error("no reference");
}

}  // namespace plumbline::reference
