// A file of version 5 is a header and then elements: each a type, a length and its padded bytes. A
// variable is an element of elements, which may be deflated.
#include <matio.h>

#include <algorithm>
#include <array>
#include <optional>

#include "client/formats/binary/mat.h"
#include "client/formats/io/inflater.h"
#include "kernels/core/shape.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"

namespace sparsed::formats {
namespace {

constexpr int64_t kHeaderBytes = 128;
constexpr int64_t kTagBytes = 8;

absl::Status CutShort() { return Invalid("it is cut short"); }

// The next bytes of another source, which must all be there.
class Slice final : public Source {
 public:
  Slice(Source& whole, int64_t bytes) : whole_(whole), left_(bytes) {}

 private:
  absl::StatusOr<int64_t> ReadSome(void* into, int64_t bytes) override {
    const int64_t wanted = std::min(bytes, left_);
    SPARSED_ASSIGN_OR_RETURN(const int64_t got, whole_.Read(into, wanted));
    if (got < wanted) return CutShort();
    left_ -= got;
    return got;
  }

  Source& whole_;
  int64_t left_;
};

struct Tag {
  uint32_t type = 0;
  int64_t bytes = 0;
  int64_t padding = 0;
};

struct ElementReader {
  absl::StatusOr<uint32_t> Word() const {
    uint32_t word = 0;
    SPARSED_ASSIGN_OR_RETURN(const int64_t got, source.Read(&word, 4));
    if (got < 4) return CutShort();
    return big_endian ? __builtin_bswap32(word) : word;
  }

  // Nothing at the end.
  absl::StatusOr<std::optional<Tag>> NextTag() const {
    SPARSED_ASSIGN_OR_RETURN(const std::string_view next, source.Peek(1));
    if (next.empty()) return std::nullopt;
    SPARSED_ASSIGN_OR_RETURN(const uint32_t type, Word());
    // An element of up to 4 bytes may have its length in the upper half of its type.
    if (const int64_t bytes = type >> 16; bytes > 0) {
      if (bytes > 4) return Invalid("an element's tag is damaged");
      return Tag{type & 0xffff, bytes, 4 - bytes};
    }
    SPARSED_ASSIGN_OR_RETURN(const int64_t bytes, Word());
    return Tag{type, bytes, -bytes & 7};
  }

  Source& source;
  bool big_endian;
};

int64_t BytesOfNumber(uint32_t type) {
  constexpr std::array<int, MAT_T_UINT64 + 1> kBytes = {0, 1, 1, 2, 2, 4, 4, 4, 0, 8, 0, 0, 8, 8};
  return type < kBytes.size() ? kBytes[type] : 0;
}

// The elements of an array are its flags, its extents, its name and its values. Those of a struct
// or a cell go on with arrays, so one pass that starts afresh at each array sees them all.
absl::Status CheckArrays(const ElementReader& reader) {
  enum Place { kFlags, kExtents, kName, kValues };
  bool numeric = false;
  int64_t values_due = 0;
  for (int64_t place = kFlags;; ++place) {
    SPARSED_ASSIGN_OR_RETURN(const std::optional<Tag> tag, reader.NextTag());
    if (!tag || tag->type == MAT_T_MATRIX) {
      if (values_due > 0) return Invalid("an array has no values");
      if (!tag) return absl::OkStatus();
      numeric = false;
      place = kFlags - 1;
      continue;
    }
    int64_t left = tag->bytes;
    if (place == kFlags && left >= 4) {
      SPARSED_ASSIGN_OR_RETURN(const uint32_t flags, reader.Word());
      left -= 4;
      numeric = (flags & 0xff) >= MAT_C_DOUBLE && (flags & 0xff) <= MAT_C_UINT64;
    } else if (place == kExtents && numeric) {
      for (values_due = 1; left >= 4; left -= 4) {
        SPARSED_ASSIGN_OR_RETURN(const int64_t extent, reader.Word());
        if (extent > 0 && values_due > kMaxElements / extent) return Invalid("a shape is damaged");
        values_due *= extent;
      }
    } else if (place == kValues && numeric) {
      if (left != values_due * BytesOfNumber(tag->type) || (left == 0 && values_due > 0)) {
        return Invalid("an array of {} values has {} bytes for them", values_due, left);
      }
      values_due = 0;
    }
    SPARSED_ASSIGN_OR_RETURN(const int64_t skipped, reader.source.Discard(left + tag->padding));
    if (skipped < left) return CutShort();
  }
}

// Returns the variable's length, or zero after the last.
absl::StatusOr<int64_t> CheckVariable(const ElementReader& file) {
  SPARSED_ASSIGN_OR_RETURN(const std::optional<Tag> tag, file.NextTag());
  if (!tag) return 0;
  Slice body(file.source, tag->bytes);
  if (tag->type == MAT_T_COMPRESSED) {
    Inflater inflated(body);
    SPARSED_RETURN_IF_ERROR(CheckArrays({inflated, file.big_endian}));
  } else if (tag->type == MAT_T_MATRIX) {
    SPARSED_RETURN_IF_ERROR(CheckArrays({body, file.big_endian}));
  } else {
    return Invalid("its tag is damaged");
  }
  return kTagBytes + tag->bytes;
}

}  // namespace

bool StartsMat(std::string_view head) {
  // Version 4 has no header, and starts with a number below 5,000 in four bytes of either order.
  constexpr std::string_view kZeros("\0\0", 2);
  return head.starts_with("MATLAB ") || head.starts_with(kZeros) ||
         (head.size() >= 4 && head.substr(2).starts_with(kZeros)) ||
         (head.size() >= kHeaderBytes && head.substr(124, 4) == std::string_view("\0\1IM", 4));
}

absl::Status CheckMat(Source& source) {
  SPARSED_ASSIGN_OR_RETURN(const std::string_view header, source.Peek(kHeaderBytes));
  if (header.substr(0, 4).find('\0') != header.npos) return absl::OkStatus();  // Version 4.
  if (header.size() < kHeaderBytes) return Invalid("the MATLAB header is cut short");
  const bool big_endian = header.ends_with("MI");
  const char version = header[big_endian ? 124 : 125];
  if ((!big_endian && !header.ends_with("IM")) || (version != 1 && version != 2)) {
    return Invalid("the MATLAB header is damaged");
  }
  if (version == 2) return absl::OkStatus();  // Version 7.3, which is HDF5.
  SPARSED_RETURN_IF_ERROR(source.Discard(kHeaderBytes).status());
  for (int64_t start = kHeaderBytes;;) {
    const absl::StatusOr<int64_t> bytes = CheckVariable({source, big_endian});
    if (!bytes.ok()) {
      return WithContext(bytes.status(), fmt::format("the MATLAB variable at byte {}", start));
    }
    if (*bytes == 0) return absl::OkStatus();
    start += *bytes;
  }
}

}  // namespace sparsed::formats
