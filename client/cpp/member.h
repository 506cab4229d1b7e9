// One server of a Cluster.
#pragma once

#include <string>

#include "client/cpp/client.h"

namespace sparsed {

// A server that was up when it was last asked.
struct Member {
  // Its place in the list, from 0 to Cluster::size() - 1.
  int index = 0;
  std::string address;
  Client client;

  const std::string& id() const { return client.InfoAtConnect().server_id(); }
};

}  // namespace sparsed
