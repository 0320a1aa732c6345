// A cache's pages on a device, and its lengths there.
#include "backends/cuda/cache/kernels.h"
#include "backends/cuda/planning/scan.h"
#include "backends/cuda/planning/scheduler.h"
#include "backends/cuda/runtime/pool.h"
#include "backends/cuda/runtime/resident.h"
#include "mask/bit_pool.h"

namespace maskfuse::cuda {
namespace {

void copy_bytes(const Session& session, void* to, const void* from, size_t bytes,
                cudaMemcpyKind kind) {
  if (bytes > 0)
    check(cudaMemcpyAsync(to, from, bytes, kind, session.stream()), "copying part of a cache");
}

class DeviceMemory final : public Memory {
 public:
  DeviceMemory(Device device, Context context)
      : device_(device), context_(std::move(context)), session_(device, context_) {}

  Session& session() { return session_; }

  void grow(Allocation& allocation, size_t bytes) override {
    std::shared_ptr<void> larger = session_.allocate(bytes);
    auto* const data = static_cast<std::byte*>(larger.get());
    copy_bytes(session_, data, allocation.data, allocation.bytes, cudaMemcpyDeviceToDevice);
    session_.hold(allocation.owner);
    allocation = {std::move(larger), data, bytes};
  }

  std::byte* scratch(size_t bytes) override {
    return session_.scratch<std::byte>(static_cast<int64_t>(bytes));
  }

  const void* upload(std::span<const std::byte> bytes, const Memo& copies) override {
    using Address = const std::byte*;
    return resident<Address>(session_, copies, {},
                             [&](Address& address, Parcel& parcel) { parcel.add(address, bytes); });
  }

  void download(const void* from, std::span<std::byte> to) override {
    copy_bytes(session_, to.data(), from, to.size(), cudaMemcpyDeviceToHost);
    wait();
  }

  void copy(const std::array<Transfer, 2>& transfers, std::span<const TokenRun> runs) override {
    cache::copy_runs(session_, transfers, runs);
  }

  std::optional<uint64_t> capture() const override {
    return session_.queue().capturing ? std::optional(session_.queue().id) : std::nullopt;
  }

  std::shared_ptr<Stepper> new_stepper(int64_t batch, int64_t pages, int64_t page_size) override;

  void wait() { check(cudaStreamSynchronize(session_.stream()), "copying part of a cache"); }

  /// Memory that lasts as long as the graph that is being captured.
  template <class T>
  T* for_graph(int64_t count) {
    const auto memory = Pool::of(device_.cuda)
                            .allocate(session_.queue(), session_.stream(), (count + 1) * sizeof(T));
    session_.keep(memory);
    return static_cast<T*>(memory.get());
  }

 private:
  Device device_;
  Context context_;
  Session session_;
};

/// Memory whose work is not part of any capture.
struct Aside {
  explicit Aside(Device device) : memory(device, {.stream = cudaStreamPerThread}) {}

  BesideCapture beside_capture;
  DeviceMemory memory;
};

class DeviceStepper final : public Stepper {
 public:
  DeviceStepper(Device device, int32_t batch, int32_t pages, int32_t page_size) : device_(device) {
    const size_t numbers = static_cast<size_t>(batch) * (pages + 1);
    held_ = Aside(device).memory.session().allocate(sizeof(Progress) + numbers * sizeof(int32_t));
    auto* const progress = static_cast<Progress*>(held_.get());
    auto* const lengths = reinterpret_cast<int32_t*>(progress + 1);
    ledger_ = {progress, lengths, lengths + batch, batch, pages, page_size};
  }

  Progress progress() override {
    Aside aside(device_);
    check(cudaDeviceSynchronize(), "waiting for a cache's replays");
    Progress result;
    aside.memory.download(ledger_.progress, std::as_writable_bytes(std::span(&result, 1)));
    return result;
  }

  void set(const Progress& progress, std::span<const int32_t> lengths,
           std::span<const int32_t> pages) override {
    Aside aside(device_);
    const Session& session = aside.memory.session();
    copy_bytes(session, ledger_.lengths, lengths.data(), lengths.size_bytes(),
               cudaMemcpyHostToDevice);
    copy_bytes(session, ledger_.pages, pages.data(), pages.size_bytes(), cudaMemcpyHostToDevice);
    copy_bytes(session, ledger_.progress, &progress, sizeof progress, cudaMemcpyHostToDevice);
    aside.memory.wait();
  }

  ConstView pages() const override {
    return view(ledger_.pages, {ledger_.batch, ledger_.pages_each}, device_);
  }

  std::span<const TokenRun> advance(Memory& given, int64_t rows) override {
    DeviceMemory& memory = capturing(given);
    const int64_t count = ledger_.batch * rows;
    auto* const runs = memory.for_graph<TokenRun>(count);
    cache::advance(memory.session(), ledger_, static_cast<int32_t>(rows), runs);
    return {runs, static_cast<size_t>(count)};
  }

  Mask mask(Memory& given, const Plan& by_position, int64_t queries) override {
    DeviceMemory& memory = capturing(given);
    const int64_t heads = by_position.shape().heads;
    const int64_t rows = ledger_.batch * heads * queries;
    const uint32_t most = std::ranges::max(by_position.rows(), {}, &Row::count).count;
    check_plan_bytes(static_cast<double>(rows) * most * sizeof(Span));
    const cache::RowsToFill target = {
        memory.for_graph<Row>(rows), memory.for_graph<Span>(rows * most),
        static_cast<int32_t>(heads), static_cast<int32_t>(queries), most};
    const PlanView source = upload(memory.session(), by_position);
    cache::look_up_rows(memory.session(), ledger_, source, target);
    const PlanView plan = {
        target.rows, target.spans, source.pool, heads * queries, heads > 1 ? queries : 0, 1};
    return mask_of(memory.session(), {{ledger_.batch, heads, queries, by_position.shape().keys},
                                      plan,
                                      memory.session().queue()});
  }

  void spoil_if_stalled(Memory& given, const View& result) override {
    cache::spoil_if_stalled(capturing(given).session(), ledger_, result);
  }

 private:
  DeviceMemory& capturing(Memory& given) {
    auto& memory = static_cast<DeviceMemory&>(given);
    memory.session().keep(held_);
    return memory;
  }

  Device device_;
  std::shared_ptr<void> held_;
  cache::Ledger ledger_;
};

std::shared_ptr<Stepper> DeviceMemory::new_stepper(int64_t batch, int64_t pages,
                                                   int64_t page_size) {
  return std::make_shared<DeviceStepper>(device_, batch, pages, page_size);
}

}  // namespace

std::unique_ptr<Memory> device_memory(Device device, const Context& context) {
  return std::make_unique<DeviceMemory>(device, context);
}

}  // namespace maskfuse::cuda
