#pragma once

namespace sparsed {

// Sends gRPC's own messages, such as those on failed handshakes, to the server's log.
void AdoptGrpcLog();

}  // namespace sparsed
