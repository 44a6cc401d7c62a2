#pragma once

#include "harness/generate/generate.h"

namespace plumbline {

// Throws InputError, naming `what`, for a token that the text model cannot take.
void check_tokens(const std::string& what, const Tokens& tokens, const ModelConfig& config);

// Throws InputError if the job cannot run. `system` is the job's, or that of its saved cache.
void check_job(const GenerateJob& job, const Tokens& system);

}  // namespace plumbline
