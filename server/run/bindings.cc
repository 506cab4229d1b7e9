#include "server/run/bindings.h"

#include <algorithm>
#include <set>
#include "server/values/sharded_upload.h"

namespace sparsed {
namespace {

// The external's own operand, or the input that it stands for.
absl::StatusOr<const v1::Operand*> SourceOf(const External& external, const Inputs& inputs) {
  if (!external.operand->has_variable()) return external.operand;
  const std::string& variable = external.operand->variable();
  const auto input = inputs.find(variable);
  if (input == inputs.end()) {
    return Invalid("there is no input or carried value {}", Quoted(variable));
  }
  const v1::Operand& source = input->second;
  if (source.has_handle() || source.has_name() || source.has_dense() || source.has_sparse()) {
    return &source;
  }
  return Invalid("the input {} must be a handle, a name, or dense or sparse data",
                 Quoted(variable));
}

// An example without elements stands for an upload, which a group may shard.
ValueType TypeOf(const Incoming& data, const Store& store) {
  ValueType type = data.type();
  type.sharded = type.kind == Kind::kSparse && !data.IsGiven(v1::ARRAY_FIELD_VALUES) &&
                 ShouldShard(store.group(), data.listing(), Sharding::kIfLargeToSort);
  return type;
}

absl::Status BindExternals(const Program& program, const Inputs& inputs, bool examples,
                           Store& store, Bindings& bindings) {
  std::vector<v1::ObjectRef> refs;
  bindings.externals.resize(program.externals.size());
  for (size_t i = 0; i < program.externals.size(); ++i) {
    const External& external = program.externals[i];
    const auto bind = [&]() -> absl::Status {
      SPARSED_ASSIGN_OR_RETURN(const v1::Operand* source, SourceOf(external, inputs));
      if (source->has_handle()) refs.emplace_back().set_handle(source->handle());
      if (source->has_name()) refs.emplace_back().set_name(source->name());
      if (source->has_handle() || source->has_name()) return absl::OkStatus();
      std::optional<Incoming>& data = bindings.externals[i].data;
      SPARSED_ASSIGN_OR_RETURN(data, source->has_dense()
                                         ? Incoming::Check(source->dense(), store)
                                         : Incoming::Check(source->sparse(), store));
      return examples && !external.is_literal() ? absl::OkStatus() : data->RequireElements();
    };
    SPARSED_RETURN_IF_ERROR(external.Blame(bind()));
  }

  auto objects = store.FindAll(refs);
  auto object = objects.begin();
  for (size_t i = 0; i < program.externals.size(); ++i) {
    Binding& binding = bindings.externals[i];
    if (!binding.data) {
      SPARSED_RETURN_IF_ERROR(program.externals[i].Blame(object->status()));
      binding.storage = *std::move(*object++);
    }
    bindings.types.push_back(binding.data ? TypeOf(*binding.data, store)
                                          : binding.storage->layout().type);
  }
  return absl::OkStatus();
}

absl::Status BindDeliveries(const Program& program, Store& store, Bindings& bindings) {
  for (const Delivery& delivery : program.deliveries) {
    RegionBytes& destination = bindings.destinations.emplace_back();
    const auto bind = [&]() -> absl::Status {
      if (delivery.output->has_region()) {
        SPARSED_ASSIGN_OR_RETURN(destination, FindSlice(delivery.output->region(), store));
      }
      if (delivery.output->persist()) {
        SPARSED_RETURN_IF_ERROR(store.CheckMayPersist(delivery.output->name()));
      }
      return store.CheckName(delivery.output->name());
    };
    if (const absl::Status status = bind(); !status.ok()) {
      return WithContext(status, delivery.place.label());
    }
  }
  return absl::OkStatus();
}

absl::Status CheckOverlaps(Bindings& bindings) {
  std::vector<RegionBytes> written = bindings.destinations;
  std::erase_if(written, [](const RegionBytes& slice) { return slice.size == 0; });
  std::ranges::sort(written, {}, &RegionBytes::data);
  if (std::ranges::adjacent_find(written, &RegionBytes::Overlaps) != written.end()) {
    return Invalid("two outputs are written to the same bytes of a region");
  }
  for (const Binding& binding : bindings.externals) {
    if (!binding.data) continue;
    for (const v1::ArrayField field : kArrayFields) {
      const RegionBytes& read = binding.data->regions()[field];
      const auto after = std::ranges::lower_bound(written, read.data, {}, &RegionBytes::data);
      bindings.overwrites_operand |= (after != written.end() && after->Overlaps(read)) ||
                                     (after != written.begin() && after[-1].Overlaps(read));
    }
  }
  return absl::OkStatus();
}

}  // namespace

bool Bindings::TryUse() {
  const bool all = std::ranges::all_of(externals, [](Binding& binding) {
    if (binding.storage != nullptr && !binding.use) binding.use = binding.storage->TryUse();
    return binding.storage == nullptr || binding.use;
  });
  if (!all) Release();
  return all;
}

absl::Status Bindings::Fetch(const Program& program, Stream& stream) {
  // First keep the resident objects, so that fetching the others does not evict them.
  for (Binding& binding : externals) {
    if (binding.storage != nullptr) binding.use = binding.storage->TryUse();
  }
  for (size_t i = 0; i < externals.size(); ++i) {
    if (externals[i].storage == nullptr || externals[i].use) continue;
    absl::StatusOr<ObjectStorage::Use> use = externals[i].storage->Fetch(stream);
    if (!use.ok()) {
      Release();
      return program.externals[i].Blame(use.status());
    }
    externals[i].use = *std::move(use);
  }
  return absl::OkStatus();
}

void Bindings::Release() {
  for (Binding& binding : externals) binding.use = {};
}

Bindings::ObjectBytes Bindings::CountBytes() const {
  std::set<const ObjectStorage*> seen;
  ObjectBytes bytes;
  for (const Binding& binding : externals) {
    const ObjectStorage* storage = binding.storage.get();
    if (storage == nullptr || !seen.insert(storage).second) continue;
    const int64_t own = storage->layout().counted_bytes();
    bytes.all += own;
    if (storage->Peek().location != v1::LOCATION_DEVICE) bytes.absent += own;
  }
  return bytes;
}

absl::StatusOr<Bindings> Bind(const Program& program, const Inputs& inputs, bool examples,
                              Store& store) {
  Bindings bindings;
  SPARSED_RETURN_IF_ERROR(BindExternals(program, inputs, examples, store, bindings));
  SPARSED_RETURN_IF_ERROR(BindDeliveries(program, store, bindings));
  SPARSED_RETURN_IF_ERROR(CheckOverlaps(bindings));
  return bindings;
}

}  // namespace sparsed
