// ReduceRows of kernels/primitives/rows.h on the host.
#pragma once

#include "kernels/core/host_device.h"
#include "kernels/core/parallel.h"
#include "kernels/runtime/device.h"

namespace sparsed::cpu {

template <typename Total, typename Rows, typename Takes, typename Term, typename Combine,
          typename Finish>
absl::Status ReduceRows(const Rows& a, Stream&, Takes takes, Term term, Combine combine,
                        Finish finish) {
  const int64_t grain = CeilDiv(a.rows << 15, a.entries() + a.rows + 1) + 1;
  return InterruptibleFor(a.rows, grain, [&](int64_t first, int64_t last) {
    for (int64_t row = first; row < last; ++row) {
      if (!takes(row)) continue;
      Total total{};
      const int64_t end = a.Offset(row + 1);
      for (int64_t entry = a.Offset(row); entry < end; ++entry) {
        total = combine(total, term(row, entry));
      }
      finish(row, total);
    }
  });
}

}  // namespace sparsed::cpu
