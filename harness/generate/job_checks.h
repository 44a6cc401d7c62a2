#pragma once

#include "harness/generate/generate.h"

namespace plumbline {

// Throws InputError if the job cannot run. `system` is the job's, or that of its saved cache.
void check_job(const GenerateJob& job, const Tokens& system);

}  // namespace plumbline
