#include "backends/memory.h"

#include <sys/mman.h>

#include <cstring>

#include "core/threads.h"

namespace maskfuse {
namespace {

constexpr size_t kHugePage = size_t{1} << 21;

/// It grows without a copy, and takes memory only where it is written.
struct Mapping {
  Mapping() = default;
  Mapping(const Mapping&) = delete;
  ~Mapping() {
    if (bytes > 0) munmap(address, bytes);
  }

  void grow(size_t least) {
    const size_t wanted = least < kHugePage ? least : round_up(least, kHugePage);
    void* const moved = bytes > 0 ? mremap(address, bytes, wanted, MREMAP_MAYMOVE)
                                  : mmap(nullptr, wanted, PROT_READ | PROT_WRITE,
                                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (moved == MAP_FAILED) throw std::bad_alloc();
    address = moved;
    bytes = wanted;
    if (bytes >= kHugePage) madvise(address, bytes, MADV_HUGEPAGE);
  }

  void* address = nullptr;
  size_t bytes = 0;
};

void copy_run(const Transfer& transfer, const TokenRun& run) {
  const auto& [from, to] = transfer;
  const int64_t channels = to.shape[3];
  const int64_t together = from.strides[3] == 1 && to.strides[3] == 1 ? channels : 1;
  for (int64_t head = 0; head < to.shape[1]; ++head) {
    for (int64_t row = 0; row < run.count; ++row) {
      for (int64_t c = 0; c < channels; c += together) {
        std::memcpy(to.at(run.to.slab, head, run.to.row + row, c),
                    from.at(run.from.slab, head, run.from.row + row, c),
                    together * size_of(to.dtype));
      }
    }
  }
}

class HostMemory final : public Memory {
 public:
  explicit HostMemory(int threads) : threads_(threads) {}

  void grow(Allocation& allocation, size_t bytes) override {
    if (!allocation.owner) allocation.owner = std::make_shared<Mapping>();
    auto& mapping = *static_cast<Mapping*>(allocation.owner.get());
    mapping.grow(bytes);
    allocation.data = static_cast<std::byte*>(mapping.address);
    allocation.bytes = mapping.bytes;
  }

  std::byte* scratch(size_t bytes) override { return scratch_.emplace_back(bytes).data(); }

  const void* upload(std::span<const std::byte> bytes, const Memo& /*copies*/) override {
    return bytes.data();
  }

  void download(const void* from, std::span<std::byte> to) override {
    std::copy_n(static_cast<const std::byte*>(from), to.size(), to.begin());
  }

  void copy(const std::array<Transfer, 2>& transfers, std::span<const TokenRun> runs) override {
    constexpr double kCostOfAChannel = 16;  // In multiply-adds.
    if (runs.empty()) return;
    const Extents& shape = transfers[0].to.shape;
    const double cost = kCostOfAChannel * static_cast<double>(runs[0].count * shape[1] * shape[3]);
    share_tasks({std::ssize(runs), cost + 1, threads_}, [&](Tasks& tasks) {
      while (const auto task = tasks.next()) {
        for (const Transfer& transfer : transfers) {
          if (transfer.to.data != nullptr) copy_run(transfer, runs[*task]);
        }
      }
    });
  }

 private:
  int threads_;
  std::vector<std::vector<std::byte>> scratch_;
};

}  // namespace

std::unique_ptr<Memory> open_memory(Device device, const cuda::Context& context, int threads) {
  if (device.is_host()) return std::make_unique<HostMemory>(threads);
  return cuda::device_memory(device, context);
}

}  // namespace maskfuse
