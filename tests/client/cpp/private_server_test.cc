#include "client/cpp/private_server.h"

#include <cstdlib>

#include "tests/client/cpp/fixture.h"
#include "tests/support/files.h"

namespace sparsed {
namespace {

constexpr char kQueues[] = "CUDA_DEVICE_MAX_CONNECTIONS";

TEST(PrivateServerTest, TakesFewHardwareQueuesUnlessToldOtherwise) {
  // In place of its address, this server reports the variable.
  const test::ScratchFolder folder;
  const std::filesystem::path spy = folder.Write(
      "spy", "#!/bin/bash\nfor last; do :; done\necho $CUDA_DEVICE_MAX_CONNECTIONS >&${last#*=}\n");
  std::filesystem::permissions(spy, std::filesystem::perms::owner_all);

  const char* found = std::getenv(kQueues);
  const std::string before = found != nullptr ? found : "";
  unsetenv(kQueues);
  EXPECT_EQ(PrivateServer::Start({.program = spy}).value()->address(), "8");
  setenv(kQueues, "2", /*overwrite=*/1);
  EXPECT_EQ(PrivateServer::Start({.program = spy}).value()->address(), "2");
  before.empty() ? unsetenv(kQueues) : setenv(kQueues, before.c_str(), /*overwrite=*/1);
}

}  // namespace
}  // namespace sparsed
