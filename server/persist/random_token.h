#pragma once

#include <string>

namespace sparsed {

// Hexadecimal digits, 16 for each word, that nobody can guess.
std::string RandomToken(int words);

}  // namespace sparsed
