// Cuts and corrupts a small file of each format at every byte.
#include <random>

#include "client/formats/check.h"
#include "tests/client/formats/fixture.h"

namespace sparsed::formats {
namespace {

class DamageTest : public FormatTest {
 protected:
  std::string WholeFile(std::string_view name) const {
    EXPECT_OK(WriteFile(Path(name), SmallMatrix(SparseFormat::kCsr)));
    return Contents(Path(name));
  }

  // The file with each of its bytes changed in turn, in one bit and then at random.
  std::vector<std::string> Corruptions(const std::string& whole) {
    std::vector<std::string> files;
    for (size_t i = 0; i < whole.size(); ++i) {
      files.emplace_back(whole)[i] ^= static_cast<char>(1 << random_() % 8);
      files.emplace_back(whole)[i] = static_cast<char>(random_());
    }
    return files;
  }

  std::mt19937 random_{1};
};

TEST_F(DamageTest, RefusesEveryCutOfAFileThatDeclaresItsLength) {
  for (const std::string name :
       {"a.mtx", "a.mtx.gz", "a.mtx.xz", "a.npy", "a.npz", "a.safetensors"}) {
    const std::string whole = WholeFile(name);
    // Plain text may lack its last line end.
    for (size_t size = 0; size < whole.size() - (name == "a.mtx" ? 1 : 0); ++size) {
      EXPECT_THAT(ReadFile(Rewrite(name, whole.substr(0, size))), test::IsInvalid(name))
          << size << " bytes";
    }
  }
}

TEST_F(DamageTest, NeverMisreadsAFileThatHasChecksums) {
  for (const std::string name : {"a.mtx.gz", "a.mtx.xz", "a.npz"}) {
    const std::string whole = WholeFile(name);
    const std::string expected = Read(name, whole);
    for (const std::string& file : Corruptions(whole)) {
      EXPECT_THAT(Read(name, file), testing::AnyOf(expected, testing::StartsWith(name + ": ")));
    }
  }
}

TEST_F(DamageTest, GivesASoundObjectOrAPrintableErrorForAnyOtherCorruption) {
  for (const char* name : {"a.mtx", "a.npy", "a.safetensors", "a.csv", "a.txt"}) {
    for (const std::string& file : Corruptions(WholeFile(name))) {
      const absl::StatusOr<HostObject> object = ReadFile(Rewrite(name, file));
      if (object.ok()) {
        EXPECT_OK(std::visit([](const auto& held) { return Check(held); }, *object));
      } else {
        EXPECT_THAT(object, test::IsInvalid(name));
        EXPECT_THAT(std::string(object.status().message()),
                    testing::Not(testing::ContainsRegex("[[:cntrl:]]")));
      }
    }
  }
}

}  // namespace
}  // namespace sparsed::formats
