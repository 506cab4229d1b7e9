// Where a name goes among several servers: rendezvous hashing, the same in the Python package.
#pragma once

#include <string>
#include <vector>

namespace sparsed {

// The positions in `server_ids`, by falling SHA-256 of the key, a zero byte and the id. So the
// order of two servers depends neither on the others nor on how they are listed.
std::vector<int> RankServers(const std::string& key, const std::vector<std::string>& server_ids);

}  // namespace sparsed
