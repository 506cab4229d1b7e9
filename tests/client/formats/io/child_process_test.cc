#include "client/formats/io/child_process.h"

#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <string>

#include "tests/client/formats/fixture.h"

namespace sparsed::formats {
namespace {

constexpr ChildProcess::Limits kLimits = {.bytes = 64 << 20, .cpu_seconds = 10};

std::string OutputOf(absl::FunctionRef<void(Sink&)> work) {
  const auto child = ChildProcess::Start(kLimits, work).value();
  return std::string(child->Peek(100).value());
}

TEST(ChildProcessTest, GivesWhatWasWrittenBeforeACrash) {
  EXPECT_EQ(OutputOf([](Sink& parent) {
              parent.Write("before").IgnoreError();
              raise(SIGKILL);
              parent.Write("after").IgnoreError();
            }),
            "before");
}

TEST(ChildProcessTest, LimitsTheMemoryOfTheChild) {
  EXPECT_EQ(OutputOf([](Sink& parent) {
              for (const size_t bytes : {1 << 20, 128 << 20}) {
                const void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
                parent.Write(pages == MAP_FAILED ? "no " : "yes ").IgnoreError();
              }
            }),
            "yes no ");
}

TEST(ChildProcessTest, EndsAChildThatIsAbandoned) {
  pid_t id = 0;
  const auto work = [](Sink& parent) {
    parent.Write(Bytes({getpid()})).IgnoreError();
    pause();
  };
  ASSERT_OK(ChildProcess::Start(kLimits, work).value()->Read(&id, sizeof id));
  ASSERT_GT(id, 0);
  EXPECT_EQ(kill(id, 0), -1);
}

}  // namespace
}  // namespace sparsed::formats
