#include "server/objects/upload.h"

#include "tests/server/fixture.h"

namespace sparsed {
namespace {

using test::FailsFor;
using test::IsInvalid;

class UploadTest : public test::ServerTest {
 protected:
  std::shared_ptr<sparsed::Upload> BeginFourDoubles() {
    const auto header =
        test::Parse<v1::UploadHeader>(R"(name: "v" contents { dense { shape: 4 } })");
    return sparsed::Upload::Begin(header, *store_, stream()).value();
  }
  absl::Status Write(sparsed::Upload& upload, int64_t offset, int64_t bytes) {
    static constexpr std::array<double, 8> kNumbers = {5, 6, 7, 8};
    v1::ChunkPlace place;
    place.set_offset(offset);
    const HostBytes piece = std::as_bytes(std::span(kNumbers)).subspan(offset & 31, bytes);
    return upload.Write(place, {&piece, 1}, stream());
  }
};

TEST_P(UploadTest, TakesChunksInAnyOrderAndTwice) {
  const auto upload = BeginFourDoubles();
  for (const auto& [offset, bytes] :
       {std::pair{29, 3}, {3, 9}, {20, 9}, {0, 5}, {3, 9}, {10, 12}}) {
    ASSERT_OK(Write(*upload, offset, bytes));
  }
  ASSERT_OK(upload->Finish(*store_, stream()));
  EXPECT_THAT(Read("v"), testing::ElementsAre(5, 6, 7, 8));
  EXPECT_THAT(Write(*upload, 0, 8), FailsFor(v1::ERROR_REASON_UPLOAD_NOT_FOUND, "ended"));
}

TEST_P(UploadTest, RefusesAHoleThatRepeatedChunksWouldHide) {
  const std::string before = Snapshot();
  const auto upload = BeginFourDoubles();
  for (const int offset : {0, 0, 8, 24}) ASSERT_OK(Write(*upload, offset, 8));
  EXPECT_THAT(upload->Finish(*store_, stream()),
              FailsFor(v1::ERROR_REASON_UPLOAD_INCOMPLETE, "byte 16 never arrived"));
  EXPECT_EQ(Snapshot(), before);
}

TEST_P(UploadTest, RefusesAChunkOutsideItsArray) {
  const auto upload = BeginFourDoubles();
  for (const int64_t offset : {int64_t{-1}, int64_t{25}, INT64_MAX, INT64_MIN}) {
    EXPECT_THAT(Write(*upload, offset, 8), IsInvalid("do not lie within values"));
  }
}

TEST_P(UploadTest, RefusesBadContentsAndKeepsNothing) {
  const std::string before = Snapshot();
  const std::string coo = "sparse { format: SPARSE_FORMAT_COO rows: 2 columns: 2 ";
  const std::string one = "row_indices { numbers: 0 } column_indices { numbers: 0 } ";
  for (const auto& [contents, cause] : std::vector<std::pair<std::string, std::string>>{
           {"", "dense or sparse"},
           {"dense { shape: [1, 1, 1, 1, 1, 1, 1, 1, 1] }", "at most 8 dimensions"},
           {"dense { shape: -2 }", "negative"},
           {"dense { shape: [1000000000, 1000000000] }", "too many elements"},
           {"dense { shape: 3 values { numbers: [1, 2] } }", "there are 2 values"},
           {"dense { shape: 1 values { data: '1234567' } }", "7 bytes"},
           {"dense { shape: 1 values { data: '12345678' numbers: 1 } }", "only one of"},
           {"dense { values { dtype: D_TYPE_I32 numbers: 1.5 } }", "1.5"},
           {"dense { values { dtype: 99 numbers: 1 } }", "no dtype 99"},
           {"sparse { values { length: 1000000000000000000 } }", "not 1000000000000000000"},
           {coo + one + "values { dtype: D_TYPE_F16 numbers: 1 } }", "not f16"},
           {coo + one + "values { numbers: [1, 2] } }", "row_indices has 1 elements"},
           {coo +
                "row_indices { numbers: 2 } column_indices { numbers: 0 } values { numbers: 1 } }",
            "row_indices[0] is 2"},
           {coo + "row_indices { dtype: D_TYPE_F32 numbers: 0 } }", "must be i32 or i64"},
           {coo + "entry_rows: 2 }", "only SPARSE_FORMAT_CSR has entry_rows"},
           {"sparse { rows: 3 columns: 2 entry_rows: 2 }", "do not divide a matrix of 3 by 2"},
           {"sparse { rows: 2 columns: 2 entry_columns: -1 }", "cannot have entries of 1 by -1"},
           {"sparse { rows: 2 columns: 2 entry_rows: 2 offsets { numbers: [0, 0, 0] } }",
            "counting in blocks: offsets has 3 elements"},
           {"sparse { rows: 2 columns: 2 offsets { numbers: [0, 2, 1] } "
            "column_indices { numbers: 0 } values { numbers: 1 } }",
            "must not fall"}}) {
    EXPECT_THAT(Upload("A", contents), IsInvalid(cause)) << contents;
  }
  EXPECT_THAT(Upload("A", "dense { shape: 1000000000 }"),
              FailsFor(v1::ERROR_REASON_OUT_OF_MEMORY, "needs 7.5 GiB"));
  EXPECT_EQ(Snapshot(), before);
}

TEST_P(UploadTest, EntriesInOrderDoNotCountAsReorderedInAnyFormat) {
  const auto reordered = [&](const std::string& rows) {
    return Upload("",
                  "sparse { format: SPARSE_FORMAT_COO rows: 2 columns: 2 row_indices { numbers: " +
                      rows + " } column_indices { numbers: [1, 1] } values { numbers: [1, 2] } }")
        ->value.type()
        .order.reordered;
  };
  EXPECT_FALSE(reordered("[0, 1]"));
  EXPECT_TRUE(reordered("[1, 0]"));
  EXPECT_TRUE(reordered("[1, 1]"));
}

SPARSED_ON_EACH_BACKEND(UploadTest);

}  // namespace
}  // namespace sparsed
