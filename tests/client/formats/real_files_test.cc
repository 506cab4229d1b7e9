// Reads the files under SPARSED_TEST_DATA in place.
#include <map>
#include <nlohmann/json.hpp>

#include "tests/client/formats/fixture.h"

namespace sparsed::formats {
namespace {

class RealFilesTest : public testing::Test {
 protected:
  void SetUp() override {
    const auto folder = test::DataFolder();
    if (!folder) GTEST_SKIP() << "SPARSED_TEST_DATA names no folder";
    data_ = *folder;
  }

  std::filesystem::path data_;
};

void ExpectRows(const HostObject& object, const std::vector<std::vector<double>>& rows) {
  const auto* matrix = std::get_if<HostSparse>(&object);
  ASSERT_OK_AND_ASSIGN(HostDense array, matrix ? ToDense(*matrix) : std::get<HostDense>(object));
  if (array.shape.size() == 1) array.shape.push_back(1);
  std::vector<double> values;
  for (const auto& row : rows) values.insert(values.end(), row.begin(), row.end());
  EXPECT_EQ(array.shape, (Shape{std::ssize(rows), std::ssize(rows.front())}));
  EXPECT_EQ(array.values.ToDoubles(), values);
}

// A key of the folder's expected.json is a file's name, and perhaps a remark.
void ExpectSamples(const std::filesystem::path& folder) {
  const auto samples = nlohmann::json::parse(Contents(folder / "expected.json"));
  ASSERT_FALSE(samples.empty());
  for (const auto& sample : samples.items()) {
    SCOPED_TRACE(sample.key());
    const std::filesystem::path path = folder / sample.key().substr(0, sample.key().find(' '));
    ReadOptions options;
    if (sample.value().contains("flags")) {
      ASSERT_EQ(sample.value()["flags"].dump(), R"(["--format","triplets"])");
      options.text.format = TextFormat::kTriplets;
    }
    const absl::StatusOr<HostObject> object = ReadFile(path, options);
    if (sample.value().contains("refuse")) {
      ASSERT_THAT(object, test::IsInvalid(path.string()));
      EXPECT_THAT(std::string(object.status().message()).substr(path.string().size()),
                  testing::HasSubstr(sample.value()["refuse"].get<std::string>()));
    } else {
      ASSERT_OK(object);
      ExpectRows(*object, sample.value()["values"]);
    }
  }
}

TEST_F(RealFilesTest, ReadsOrRefusesEachSampleAsExpected) { ExpectSamples(data_ / "formats"); }

TEST_F(RealFilesTest, ReadsOrRefusesEachFileOfAnotherTool) { ExpectSamples(data_ / "reported"); }

TEST_F(RealFilesTest, ReadsEachMatrixWithItsRowsAndEntries) {
  const std::map<std::string, std::pair<int64_t, int64_t>> expected = {
      {"1138_bus", {1138, 4054}},      {"ani4", {3081, 20971}},
      {"bar", {600, 23402}},           {"bcsstk13", {2003, 83883}},
      {"bcsstk16", {4884, 290378}},    {"bayer10", {13436, 94926}},
      {"bips98_606", {7135, 34738}},   {"cryg2500", {2500, 12349}},
      {"Franz6_aug", {10592, 48472}},  {"mbeacxc", {496, 49920}},
      {"rajat01", {6833, 43250}},      {"zenios", {2873, 27191}},
      {"ca-CondMat", {21363, 182572}}, {"p2p-Gnutella08", {6301, 20777}},
      {"copter2", {55476, 704476}},    {"mdual", {258569, 1026264}}};
  for (const auto& [name, sizes] : expected) {
    ASSERT_OK_AND_ASSIGN(const HostObject object,
                         ReadFile(data_ / "matrices" / (name + ".mtx.xz")));
    const auto& matrix = std::get<HostSparse>(object);
    EXPECT_EQ(std::pair(matrix.rows, matrix.values.size()), sizes) << name;
  }
}

}  // namespace
}  // namespace sparsed::formats
