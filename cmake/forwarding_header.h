#pragma once

// Each op has a header of its own in ops/. This one brings them all.
#include "kernels/api/op_table.h"
