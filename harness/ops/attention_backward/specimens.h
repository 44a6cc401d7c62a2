#pragma once

#include "harness/ops/attention/parts.h"

namespace plumbline {

SpecimenSet attention_backward_specimens();

}  // namespace plumbline
