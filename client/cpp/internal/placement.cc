#include "client/cpp/internal/placement.h"

#include <openssl/sha.h>

#include <algorithm>
#include <array>
#include <numeric>

namespace sparsed {

std::vector<int> RankServers(const std::string& key, const std::vector<std::string>& server_ids) {
  std::vector<std::array<unsigned char, SHA256_DIGEST_LENGTH>> scores;
  for (const std::string& id : server_ids) {
    const std::string text = key + '\0' + id;
    SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(),
           scores.emplace_back().data());
  }
  std::vector<int> ranking(server_ids.size());
  std::iota(ranking.begin(), ranking.end(), 0);
  std::ranges::sort(ranking, [&](int a, int b) { return scores[a] > scores[b]; });
  return ranking;
}

}  // namespace sparsed
