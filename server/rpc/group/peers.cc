#include "server/rpc/group/peers.h"

#include "absl/strings/str_replace.h"
#include "proto/cpp/address.h"

namespace sparsed {

std::string HostOfPeer(const std::string& peer) {
  return absl::StrReplaceAll(HostOf(peer.substr(peer.find(':') + 1)),
                             {{"[", ""}, {"]", ""}, {"%5B", ""}, {"%5D", ""}});
}

bool UsesTls(const GroupOptions& options) {
  return !IsLocal(options.address) &&
         !(options.tls.certificate.empty() && options.authorities.empty());
}

}  // namespace sparsed
