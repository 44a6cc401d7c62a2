#pragma once

#include <string>

#include "harness/trial/selftest/selftest.h"

namespace plumbline {

std::string selftest_terminal(const SelftestResult& result, bool every_bug);
std::string selftest_json(const SelftestResult& result);

}  // namespace plumbline
