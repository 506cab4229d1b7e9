// Compressed files and archives.
#include <archive.h>
#include <archive_entry.h>

#include <string>
#include <utility>
#include <vector>

#include "tests/client/formats/fixture.h"

namespace sparsed::formats {
namespace {

using testing::HasSubstr;
using testing::StartsWith;
using Members = std::vector<std::pair<std::string, std::string>>;

constexpr char kMtx[] = "%%MatrixMarket matrix coordinate real general\n1 2 1\n1 2 5\n";
constexpr char kMatrix[] = "coo 1x2 f64: 0 5";

// `format` and `filter` are libarchive's names. A name that ends in a slash is a folder.
std::string Pack(const char* format, const char* filter, const Members& members) {
  archive* const writer = archive_write_new();
  archive_write_set_format_by_name(writer, format);
  if (filter != nullptr) archive_write_add_filter_by_name(writer, filter);
  archive_write_set_bytes_in_last_block(writer, 1);
  std::string bytes(1 << 16, '\0');
  size_t size = 0;
  archive_write_open_memory(writer, bytes.data(), bytes.size(), &size);
  for (const auto& [name, contents] : members) {
    archive_entry* const entry = archive_entry_new();
    archive_entry_set_pathname(entry, name.c_str());
    archive_entry_set_mode(entry, name.ends_with('/') ? AE_IFDIR : AE_IFREG);
    archive_entry_set_size(entry, std::ssize(contents));
    EXPECT_EQ(archive_write_header(writer, entry), ARCHIVE_OK);
    archive_write_data(writer, contents.data(), contents.size());
    archive_entry_free(entry);
  }
  archive_write_free(writer);
  return bytes.substr(0, size);
}

std::string Compress(const char* filter, const std::string& text) {
  return Pack("raw", filter, {{"data", text}});
}

std::string Bundle() {
  return Pack("ustar", "gzip",
              {{"toy/", ""},
               {"toy/toy_b.txt", "1\n2\n"},
               {"toy/toy.mtx", kMtx},
               {"toy/old/toy_b.txt", "3\n"}});
}

using ReadTest = FormatTest;

TEST_F(ReadTest, TakesOffAnyCompressionWhateverTheName) {
  for (const char* filter : {"gzip", "bzip2", "xz", "lzma", "lzip", "zstd", "lz4", "compress"}) {
    for (const char* name : {"a.mtx", "a.mtx.gz", "A.MTX.BZ2", "a.zst", "a", "a.zip", "a.tar.gz"}) {
      EXPECT_EQ(Read(name, Compress(filter, kMtx)), kMatrix) << filter << " " << name;
    }
    EXPECT_EQ(Read("a.csv", Compress(filter, "1,2\n")), "1x2 f64: 1 2") << filter;
    EXPECT_EQ(Read("a.el.xz", Compress(filter, "0 1\n")), "coo 2x2 f64: 0 1 0 0") << filter;
    EXPECT_THAT(Read("a.csv", Compress(filter, "\n")), HasSubstr("holds no numbers")) << filter;
  }
  EXPECT_EQ(Read("a.mtx.gz", kMtx), kMatrix);
  EXPECT_EQ(Read("a.npy.gz", Compress("gzip", Npy("<f8", "(1,)", Bytes({2.5})))), "1 f64: 2.5");
}

TEST_F(ReadTest, ReadsGzipStreamsThatFollowOneAnother) {
  const std::string two = Compress("gzip", "1\n") + Compress("gzip", "2\n");
  EXPECT_EQ(Read("a.txt.gz", two + std::string(100, '\0')), "2 f64: 1 2");
  EXPECT_THAT(Read("a.txt.gz", two + "3\n"), HasSubstr("damaged"));
}

TEST_F(ReadTest, RefusesEveryCutOfACompressedListAndNeverMisreadsADamagedOne) {
  for (const char* filter : {"gzip", "bzip2", "xz"}) {
    const std::string whole = Compress(filter, "0 1\n1 0\n");
    for (size_t i = 0; i < whole.size(); ++i) {
      EXPECT_THAT(Read("a.el", whole.substr(0, i)), StartsWith("a.el: ")) << filter << i;
      std::string damaged = whole;
      damaged[i] ^= 4;
      EXPECT_THAT(Read("a.el", damaged),
                  testing::AnyOf("coo 2x2 f64: 0 1 1 0", StartsWith("a.el: ")));
    }
  }
}

TEST_F(ReadTest, RefusesAFileThatInflatesWithoutEnd) {
  const std::string stream = Compress("gzip", std::string(4 << 20, '7'));
  std::string file;
  for (int i = 0; i < 256; ++i) file += stream;
  EXPECT_THAT(Read("a.el", file), HasSubstr("more than 200 times as much"));
}

TEST_F(ReadTest, ReadsTheMatrixOfABundleOrTheMemberThatIsNamed) {
  EXPECT_EQ(Read("toy.tar.gz", Bundle()), kMatrix);
  EXPECT_EQ(Read("renamed", Bundle()), kMatrix);
  EXPECT_EQ(Read("toy.txz:toy.mtx", Bundle()), kMatrix);
  EXPECT_EQ(Read("toy.tgz:toy.mtx", Bundle()), kMatrix);
  EXPECT_EQ(Read("toy.tar.gz:./toy/toy_b.txt", Bundle()), "2 f64: 1 2");
  EXPECT_THAT(Read("toy.tar.gz:toy_b.txt", Bundle()),
              HasSubstr("holds \"toy/toy_b.txt\", \"toy/old/toy_b.txt\"; name one"));
  EXPECT_THAT(Read("toy.tar.gz:x.mtx", Bundle()),
              HasSubstr("has no file \"x.mtx\"; it holds \"toy/"));
}

TEST_F(ReadTest, ReadsTheOnlyDataFileOfAnArchive) {
  const Members members = {
      {"README.txt", "words"}, {"._a.mtx.gz", "x"}, {"a.mtx.gz", Compress("gzip", kMtx)}};
  EXPECT_EQ(Read("a.zip", Pack("zip", nullptr, members)), kMatrix);
  EXPECT_EQ(Read("a.tar.bz2", Pack("gnutar", "bzip2", members)), kMatrix);
  EXPECT_THAT(Read("a.tar", Pack("pax", nullptr, {{"a.mtx", kMtx}, {"b.mtx", kMtx}})),
              HasSubstr("holds \"a.mtx\", \"b.mtx\"; name one as FILE:NAME"));
  EXPECT_THAT(Read("a.tar", Pack("pax", nullptr, {{"a/", ""}})), HasSubstr("holds no files"));
}

TEST_F(ReadTest, SaysThatAZipIsEncrypted) {
  std::string zip = Pack("zip", nullptr, {{"a.mtx", kMtx}});
  zip[6] |= 1;  // The member's flag.
  EXPECT_THAT(Read("a.zip", zip), HasSubstr("is encrypted; unpack it first"));
}

TEST_F(ReadTest, NamesTheMemberAndTheLineOfAnError) {
  EXPECT_THAT(Read("a.tar", Pack("ustar", nullptr, {{"../a.el", "0 1\n2\n"}})),
              StartsWith("a.tar: member \"../a.el\": line 2: "));
  EXPECT_THAT(Read("a.zip", Pack("zip", nullptr, {{"a.npz", "PK"}})), HasSubstr("unpack it first"));
}

TEST_F(ReadTest, RefusesEveryCutOfABundleAndNeverMisreadsADamagedOne) {
  const std::string whole = Bundle();
  for (size_t i = 0; i < whole.size(); ++i) {
    EXPECT_THAT(Read("a.tar.gz", whole.substr(0, i)), StartsWith("a.tar.gz: ")) << i;
    std::string damaged = whole;
    damaged[i] ^= 4;
    EXPECT_THAT(Read("a.tar.gz", damaged), testing::AnyOf(kMatrix, StartsWith("a.tar.gz: "))) << i;
  }
  EXPECT_THAT(Read("a.tar.gz", whole.substr(0, 100)), HasSubstr("cut short at byte 100"));
}

}  // namespace
}  // namespace sparsed::formats
