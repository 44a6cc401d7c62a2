#pragma once

#include <string>
#include <string_view>

namespace plumbline {

// The 64-bit XXH3 hash in hexadecimal: a guard against mix-ups and damage, not against forgery.
std::string digest(std::string_view bytes);

}  // namespace plumbline
