// Gives each test a time limit, and refuses a filter that names a test which does not exist.
#include <fnmatch.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <string>

#include "absl/synchronization/mutex.h"

namespace {

// SIGALRM ends the program, and with it the private servers that it has started.
class TimeLimit : public testing::EmptyTestEventListener {
  void OnTestStart(const testing::TestInfo&) override {
    const char* seconds = std::getenv("SPARSED_TEST_TIMEOUT");
    alarm(seconds == nullptr ? 300 : std::stoi(seconds));
  }
};

bool MatchesATest(const std::string& pattern) {
  const testing::UnitTest& program = *testing::UnitTest::GetInstance();
  for (int i = 0; i < program.total_test_suite_count(); ++i) {
    const testing::TestSuite& suite = *program.GetTestSuite(i);
    for (int j = 0; j < suite.total_test_count(); ++j) {
      const std::string name = std::string(suite.name()) + "." + suite.GetTestInfo(j)->name();
      if (fnmatch(pattern.c_str(), name.c_str(), 0) == 0) return true;
    }
  }
  return false;
}

}  // namespace

int main(int argc, char** argv) {
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  testing::InitGoogleMock(&argc, argv);
  // Otherwise a renamed test would silently drop out of the scripts that pick tests by name.
  const std::string filter = GTEST_FLAG_GET(filter);
  std::istringstream wanted(filter.substr(0, filter.find('-')));
  for (std::string pattern; std::getline(wanted, pattern, ':');) {
    if (MatchesATest(pattern)) continue;
    std::fprintf(stderr, "no test matches %s in --gtest_filter\n", pattern.c_str());
    return EXIT_FAILURE;
  }
  testing::UnitTest::GetInstance()->listeners().Append(new TimeLimit);
  return RUN_ALL_TESTS();
}
