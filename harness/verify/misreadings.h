#pragma once

#include "harness/verify/verify.h"

namespace plumbline {

// A dump that fails may come from a right engine and a mistake in recording it. Takes the job's
// `result`, and returns that of the right reading where there is one, or else the same with a note
// on a possible mistake. Throws InputError naming a mistake that only the user can mend.
VerifyResult reconsidered(const VerifyJob& job, VerifyResult result);

}  // namespace plumbline
