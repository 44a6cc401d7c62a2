#pragma once

#include <string>
#include <vector>

#include "harness/verify/verify.h"

namespace plumbline {

// Sentences on what the dump was too sparse or too coarse to show, and what to record next.
std::vector<std::string> recording_advice(const VerifyResult& result);

}  // namespace plumbline
