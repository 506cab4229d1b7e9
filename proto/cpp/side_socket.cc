#include "proto/cpp/side_socket.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <cerrno>
#include <cstring>
#include <filesystem>

#include "kernels/core/status.h"
#include "kernels/core/text.h"

namespace sparsed {
namespace {

absl::Status Failure(const char* action, const std::string& path) {
  return absl::UnavailableError(fmt::format("cannot {} {}: {}", action, Quoted(path),
                                            std::generic_category().message(errno)));
}

// `attach` is bind or connect.
template <typename Attach>
absl::StatusOr<Descriptor> Open(const std::string& path, Attach attach, const char* action) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.size() >= sizeof(address.sun_path)) {
    return Invalid("a socket's path has at most {} bytes, and {} has {}",
                   sizeof(address.sun_path) - 1, Quoted(path), path.size());
  }
  path.copy(address.sun_path, path.size());
  Descriptor result(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const timeval patience{.tv_sec = 5};
  if (!result.valid() ||
      setsockopt(result.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)) != 0 ||
      attach(result.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0) {
    return Failure(action, path);
  }
  return result;
}

// One byte, with room for one descriptor beside it.
struct Envelope {
  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  msghdr header{
      .msg_iov = &data, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof(control)};
};

}  // namespace

absl::Status CheckSocketIsFree(const std::string& path) {
  std::error_code ignored;
  const auto status = std::filesystem::symlink_status(path, ignored);
  if (exists(status) && !is_socket(status)) {
    return absl::AlreadyExistsError(fmt::format("{} exists and is not a socket", Quoted(path)));
  }
  if (!Open(path, connect, "reach").ok()) return absl::OkStatus();
  return absl::AlreadyExistsError(fmt::format("the socket {} is in use", Quoted(path)));
}

absl::StatusOr<Descriptor> ListenAt(const std::string& path) {
  SPARSED_RETURN_IF_ERROR(CheckSocketIsFree(path));
  unlink(path.c_str());
  SPARSED_ASSIGN_OR_RETURN(Descriptor listener, Open(path, bind, "listen on"));
  if (listen(listener.get(), SOMAXCONN) != 0) return Failure("listen on", path);
  return listener;
}

bool SendDescriptor(const Descriptor& connection, const Descriptor& descriptor) {
  Envelope envelope;
  cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
  *rights = {CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
  const int number = descriptor.get();
  std::memcpy(CMSG_DATA(rights), &number, sizeof(number));
  return sendmsg(connection.get(), &envelope.header, MSG_NOSIGNAL | MSG_DONTWAIT) == 1;
}

absl::StatusOr<Descriptor> RedeemTicket(const std::string& path, const std::string& ticket) {
  SPARSED_ASSIGN_OR_RETURN(const Descriptor connection, Open(path, connect, "reach"));
  Envelope envelope;
  if (send(connection.get(), ticket.data(), ticket.size(), MSG_NOSIGNAL) < 0 ||
      recvmsg(connection.get(), &envelope.header, MSG_CMSG_CLOEXEC) < 0) {
    return Failure("get a region from", path);
  }
  const cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
  if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS) {
    return absl::PermissionDeniedError(fmt::format("{} refused the ticket", Quoted(path)));
  }
  int number = -1;
  std::memcpy(&number, CMSG_DATA(rights), sizeof(number));
  return Descriptor(number);
}

}  // namespace sparsed
