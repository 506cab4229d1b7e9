#include "kernels/runtime/shortage.h"

#include "kernels/core/text.h"

namespace sparsed {

std::string FormatShortage(int64_t needed, int64_t available) {
  return FormatBytes(needed) == FormatBytes(available)
             ? fmt::format("needs {} B but only {} B", needed, available)
             : fmt::format("needs {} but only {}", FormatBytes(needed), FormatBytes(available));
}

}  // namespace sparsed
