#include "server/persist/random_token.h"

#include <sys/random.h>

#include <vector>

#include "kernels/core/text.h"

namespace sparsed {

std::string RandomToken(int words) {
  std::vector<uint64_t> random(words);
  if (getentropy(random.data(), random.size() * sizeof(uint64_t)) != 0) std::abort();
  return fmt::format("{:016x}", fmt::join(random, ""));
}

}  // namespace sparsed
