#include "kernels/ops/expand_blocks.h"

#include "kernels/core/status.h"
#include "kernels/core/text.h"
#include "kernels/ops/assemble.h"
#include "kernels/sparse/assemble.h"
#include "kernels/sparse/expand_blocks.h"

namespace sparsed {

absl::StatusOr<Assembly> AssembleFromBlocks(const RawPattern& blocks, int64_t height, int64_t width,
                                            Stream& stream) {
  if (height * width == 1) return Assemble(blocks, stream);
  const absl::Status checked = Assemble(blocks, stream).status();
  if (absl::IsInvalidArgument(checked)) {
    return WithContext(checked, fmt::format("counting in blocks of {} by {}", height, width));
  }
  SPARSED_RETURN_IF_ERROR(checked);
  SPARSED_ASSIGN_OR_RETURN(const ExpandedBlocks expanded,
                           SPARSED_DISPATCH(stream, ExpandBlocks(blocks, height, width, stream)));
  SPARSED_ASSIGN_OR_RETURN(Assembly assembly, Assemble(expanded.pattern, stream));
  EntryMap& map = assembly.map;
  if (expanded.sources.empty()) return assembly;
  if (!map.identity()) {
    SPARSED_RETURN_IF_ERROR(SPARSED_DISPATCH(stream, Compose(expanded.sources, map.order, stream)));
    return assembly;
  }
  SPARSED_ASSIGN_OR_RETURN(const int64_t fall,
                           SPARSED_DISPATCH(stream, FindFall(expanded.sources, stream)));
  if (fall + 1 < expanded.sources.size()) map.order = expanded.sources;
  return assembly;
}

}  // namespace sparsed
