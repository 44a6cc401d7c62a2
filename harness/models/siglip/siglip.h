#pragma once

#include "harness/models/config.h"

namespace plumbline {

// The vision tower, without its pooling, as the first stage of a model that has it under `path`.
std::unique_ptr<ModelConfig> siglip_stage(const JsonObject& json, const std::string& path);

}  // namespace plumbline
