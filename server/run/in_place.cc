#include "server/run/in_place.h"

namespace sparsed {

std::vector<DeviceArray> FindInPlace(const Program& program, const Checked& checked,
                                     const Bindings& bindings) {
  std::vector<DeviceArray> views;
  const auto offer = [&](Slot slot, const RegionBytes& bytes) {
    if (!bytes.on_device) return;
    views.resize(program.slot_count);
    views[slot] = bytes.InPlace(checked.types[slot]);
  };
  // Operands that an output will overwrite are copied before any step runs.
  for (size_t i = 0; i < program.externals.size() && !bindings.overwrites_operand; ++i) {
    if (const std::optional<Incoming>& data = bindings.externals[i].data) {
      offer(program.externals[i].slot, data->regions().values);
    }
  }
  for (size_t i = 0; i < program.deliveries.size(); ++i) {
    offer(program.deliveries[i].slot, bindings.destinations[i]);
  }
  if (views.empty()) return views;

  std::vector<bool> delivered(program.slot_count);
  for (const Delivery& delivery : program.deliveries) {
    // A second region would get its copy from one that its client may have changed.
    if (IsKept(*delivery.output) || IsReturned(*delivery.output) || delivered[delivery.slot]) {
      views[delivery.slot] = {};
    }
    delivered[delivery.slot] = true;
  }
  // A loop has no kernel, and its uses are all that its steps read from outside it.
  for (const Instruction& instruction : program.block) {
    if (checked.kernels[instruction.number].in_place) continue;
    for (const Use& use : instruction.uses) {
      if (use.slot != kNoSlot) views[use.slot] = {};
    }
    for (const Slot literal : instruction.loads) views[literal] = {};
    std::fill_n(views.begin() + instruction.first_output, instruction.output_count, DeviceArray());
  }
  return views;
}

}  // namespace sparsed
