#include <sys/resource.h>

#include <array>
#include <bit>
#include <cmath>
#include <csignal>
#include <limits>
#include <random>
#include <utility>

#include "client/formats/io/stream.h"
#include "tests/client/formats/fixture.h"

namespace sparsed::formats {
namespace {

namespace fs = std::filesystem;
using test::IsInvalid;

constexpr std::array kAllNames = {"a.mtx", "a.mtx.gz",      "a.mtx.xz", "a.npy",
                                  "a.npz", "a.safetensors", "a.csv",    "a.txt",
                                  "a.mm",  "a.tsv",         "a.dat",    "a.csv.gz"};
constexpr std::array kSparseNames = {"a.mtx", "a.mtx.gz", "a.mtx.xz", "a.npz", "a.safetensors"};

// Random bit patterns but for NaNs, whose payload text does not keep.
HostArray RandomArray(DType dtype, int64_t size) {
  std::mt19937_64 random(1);
  return VisitDType(dtype, [&]<typename T>(T) {
    std::vector<T> elements;
    while (std::ssize(elements) < size) {
      std::array<char, sizeof(T)> bytes;
      for (char& byte : bytes)
        byte = static_cast<char>(random() % (dtype == DType::kBool ? 2 : 256));
      const auto element = std::bit_cast<T>(bytes);
      if (!std::isnan(static_cast<double>(element))) elements.push_back(element);
    }
    return HostArray::From(std::move(elements));
  });
}

class FileTest : public FormatTest {
 protected:
  absl::StatusOr<HostObject> RoundTrip(std::string_view name, const HostObject& object) const {
    SPARSED_RETURN_IF_ERROR(WriteFile(Path(name), object));
    return ReadFile(Path(name), {.dtype = ValuesOf(object).dtype()});
  }

  void ExpectSameBits(std::string_view name, const HostDense& array) const {
    SCOPED_TRACE(testing::Message() << name << " " << DTypeName(array.values.dtype()));
    ASSERT_OK_AND_ASSIGN(const HostObject read, RoundTrip(name, array));
    EXPECT_EQ(std::get<HostDense>(read).shape, array.shape);
    EXPECT_TRUE(BytesOf(ValuesOf(read)) == BytesOf(array.values));
  }

  int64_t FileCount() const { return std::distance(fs::directory_iterator(folder_.path()), {}); }
};

TEST_F(FileTest, RoundTripsTheBitsOfEveryTypeInEveryFormat) {
  for (const DType dtype : {DType::kF16, DType::kBF16, DType::kF32, DType::kF64, DType::kI32,
                            DType::kI64, DType::kBool}) {
    const HostDense array{{37, 11}, RandomArray(dtype, 37 * 11)};
    for (const std::string_view name : kAllNames) {
      if (dtype != DType::kBF16 || !name.starts_with("a.np")) ExpectSameBits(name, array);
    }
  }
}

TEST_F(FileTest, RoundTripsExtremeValuesThroughText) {
  using F32 = std::numeric_limits<float>;
  using F64 = std::numeric_limits<double>;
  for (const char* name : {"a.mtx", "a.csv", "a.txt"}) {
    ExpectSameBits(
        name,
        {{2, 3},
         Array({F64::quiet_NaN(), -F64::infinity(), F64::max(), F64::denorm_min(), -0.0, 0.1})});
    ExpectSameBits(name, {{2, 2}, Array({F32::max(), F32::denorm_min(), -0.0F, 7.038531e-26F})});
  }
}

TEST_F(FileTest, KeepsTheOrderOfTextWrittenAndReadInManyPieces) {
  const HostDense array{{50'000, 3}, RandomArray(DType::kF64, 150'000)};
  ExpectSameBits("a.csv", array);
  ExpectSameBits("a.mtx", array);
}

TEST_F(FileTest, RoundTripsEveryRankThroughBinaryFormats) {
  for (const char* name : {"a.npy", "a.npz", "a.safetensors"}) {
    for (const Shape& shape : {Shape{}, Shape{5}, Shape{0, 3}, Shape{2, 3, 4}}) {
      ExpectSameBits(name, {shape, RandomArray(DType::kF32, ElementCount(shape))});
    }
  }
}

TEST_F(FileTest, RoundTripsLargeIntegersThroughTextInManyPiecesWithoutBeingTold) {
  const HostDense array{{10'000, 3}, RandomArray(DType::kI64, 30'000)};
  for (const char* name : {"a.mtx", "a.csv", "a.txt"}) {
    ASSERT_OK(WriteFile(Path(name), array));
    EXPECT_TRUE(Read(name, Contents(Path(name))) == Describe(array)) << name;
  }
}

TEST_F(FileTest, GivesOneColumnOfTextAsAVectorAndKeepsEveryOtherShape) {
  for (const char* name : kAllNames) {
    for (const Shape& shape : {Shape{}, Shape{3}, Shape{3, 1}, Shape{1, 3}}) {
      const int64_t count = ElementCount(shape);
      ASSERT_OK_AND_ASSIGN(const HostObject read,
                           RoundTrip(name, HostDense{shape, RandomArray(DType::kF64, count)}));
      const bool flat = IsText(name) && shape != Shape{1, 3};
      EXPECT_EQ(std::get<HostDense>(read).shape, flat ? Shape{count} : shape) << name;
    }
  }
}

TEST_F(FileTest, RoundTripsEverySparseFormat) {
  for (const SparseFormat format : {SparseFormat::kCsr, SparseFormat::kCsc, SparseFormat::kCoo}) {
    for (const std::string_view name : kSparseNames) {
      ASSERT_OK_AND_ASSIGN(const HostObject read, RoundTrip(name, SmallMatrix(format)));
      EXPECT_EQ(Describe(read),
                Describe(SmallMatrix(name.starts_with("a.mtx") ? SparseFormat::kCoo : format)));
    }
  }
}

TEST_F(FileTest, GivesAMatrixWithoutEntriesIntegerIndices) {
  for (const char* name : kSparseNames) {
    ASSERT_OK_AND_ASSIGN(const HostObject read,
                         RoundTrip(name, HostSparse{SparseFormat::kCoo, 1, 2}));
    EXPECT_EQ(Describe(read), "coo 1x2 f64: 0 0");
    EXPECT_EQ(std::get<HostSparse>(read).row_indices.dtype(), DType::kI32) << name;
  }
}

TEST_F(FileTest, MakesASparseMatrixDenseWhenTheFormatIs) {
  ASSERT_OK(WriteFile(Path("a.csv"), SmallMatrix(SparseFormat::kCsc)));
  EXPECT_EQ(Contents(Path("a.csv")), "4,0,-1.5\n0,0,0\n0,2.25,7\n");
  ASSERT_OK(WriteFile(Path("a.tsv"), SmallMatrix(SparseFormat::kCsc)));
  EXPECT_EQ(Contents(Path("a.tsv")), "4\t0\t-1.5\n0\t0\t0\n0\t2.25\t7\n");
}

TEST_F(FileTest, RefusesACastThatWouldChangeAValueBeyondRounding) {
  const fs::path path = folder_.Write("a.txt", "1.5\n1e300\n");
  EXPECT_THAT(ReadFile(path, {.dtype = DType::kI32}), IsInvalid("a.txt: element 0 is 1.5"));
  EXPECT_THAT(ReadFile(path, {.dtype = DType::kF32}), IsInvalid("f32 cannot hold"));
  ASSERT_OK(WriteFile(Path("a.npz"), SmallMatrix(SparseFormat::kCsr)));
  EXPECT_THAT(ReadFile(Path("a.npz"), {.dtype = DType::kF16}), IsInvalid("f32 or f64, not f16"));
}

TEST_F(FileTest, ReportsRisingProgressUpToTheFileSize) {
  for (const char* name : kAllNames) {
    ASSERT_OK(WriteFile(Path(name), SmallMatrix(SparseFormat::kCsr)));
    int64_t last = 0;
    const auto size = static_cast<int64_t>(fs::file_size(Path(name)));
    const auto progress = [&](int64_t done, int64_t total) {
      EXPECT_GT(done, std::exchange(last, done));
      EXPECT_EQ(total, size);
    };
    ASSERT_OK(ReadFile(Path(name), {.progress = progress}));
    EXPECT_EQ(last, size) << name;
  }
}

TEST_F(FileTest, NamesAFileThatItCannotRead) {
  EXPECT_THAT(ReadFile(Path("a\n.mtx")),
              test::Fails(absl::StatusCode::kNotFound, "a\\n.mtx: cannot open"));
  EXPECT_THAT(ReadFile(folder_.path()), IsInvalid("this is a folder"));
  EXPECT_THAT(ReadFile(folder_.Write("a.xlsx", "")), IsInvalid("use one of .mtx, "));
}

TEST_F(FileTest, LeavesTheOldFileWhenTheObjectIsRefused) {
  const fs::path path = folder_.Write("a.csv", "old");
  HostSparse broken = SmallMatrix(SparseFormat::kCoo);
  broken.rows = 2;
  EXPECT_THAT(WriteFile(path, broken), IsInvalid("out of range"));
  EXPECT_THAT(WriteFile(path, HostDense{{2}, Array({1.0})}), IsInvalid("1 values"));
  EXPECT_THAT(WriteFile(path, HostDense{{1, 1, 1}, Array({1.0})}), IsInvalid("batch"));
  EXPECT_EQ(Contents(path), "old");
  EXPECT_EQ(FileCount(), 1);
}

TEST_F(FileTest, LeavesNothingWhenAWriteFailsHalfWay) {
  const HostDense array{{2000}, RandomArray(DType::kF64, 2000)};
  rlimit usual = {};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &usual), 0);
  const rlimit small = {1000, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  for (const char* name : kAllNames) {
    setrlimit(RLIMIT_FSIZE, &small);
    const absl::Status status = WriteFile(Path(name), array);
    setrlimit(RLIMIT_FSIZE, &usual);
    EXPECT_THAT(std::string(status.message()), testing::HasSubstr("cannot write")) << name;
  }
  std::signal(SIGXFSZ, handler);
  EXPECT_EQ(FileCount(), 0);
}

TEST_F(FileTest, ReplacesTheTargetOfALinkAndKeepsItsPermissions) {
  constexpr fs::perms kPrivate = fs::perms::owner_read | fs::perms::owner_write;
  const fs::path target = folder_.Write("target.txt", "old");
  fs::permissions(target, kPrivate);
  fs::create_symlink(target, Path("link.txt"));
  ASSERT_OK(WriteFile(Path("link.txt"), HostDense{{1}, Array({1.5})}));
  EXPECT_EQ(Contents(target), "1.5\n");
  EXPECT_EQ(fs::status(target).permissions(), kPrivate);
}

TEST_F(FileTest, ChecksAnOutputPathWithoutLeavingAFile) {
  EXPECT_OK(CheckWritable(Path("a.NPY")));
  for (const char* name : {"a.bin", "a.mat", "a.edges", "a.npy.gz", "a.mtx.bz2"}) {
    EXPECT_THAT(CheckWritable(Path(name)), IsInvalid("no known format to write"));
  }
  EXPECT_THAT(CheckWritable(Path("none/a.npy")),
              test::Fails(absl::StatusCode::kNotFound, "cannot write"));
  EXPECT_EQ(FileCount(), 0);
}

TEST(StemTest, DropsTheFolderAndOnlyTheExtensionsOfAFormat) {
  EXPECT_EQ(Stem("a/b.v2.mtx.xz"), "b.v2");
  EXPECT_EQ(Stem("B.MTX"), "B");
  EXPECT_EQ(Stem("b.v2"), "b.v2");
  EXPECT_EQ(Stem("b.tar.gz"), "b");
  EXPECT_EQ(Stem("b.tar.gz:b/b_x.mtx"), "b_x");
  EXPECT_EQ(Stem("b.mat:Problem.b"), "Problem.b");
  EXPECT_EQ(Stem("12:30.csv"), "12:30");
}

}  // namespace
}  // namespace sparsed::formats
