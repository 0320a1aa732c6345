// Times maskfuse::attention from C++, on a problem that `maskfuse bench sweep --program` wrote.
//
// Arguments: FOLDER DTYPE THREADS, the four sizes of each of q, k and the mask, and SECONDS.
// It reads the files q, k, v and mask, writes the file out, and prints the seconds of one call.
#include <chrono>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "maskfuse/maskfuse.h"

namespace {

namespace mf = maskfuse;

constexpr size_t kArguments = 16;
constexpr double kWarmUpSeconds = 0.01;

/// A contiguous array that owns its memory, aligned as PyTorch aligns its own.
class Array {
 public:
  Array(mf::DType dtype, std::span<const std::string> sizes) {
    view_ = {.dtype = dtype, .rank = mf::kMaxRank};
    int64_t count = 1;
    for (int axis = mf::kMaxRank - 1; axis >= 0; --axis) {
      view_.shape[axis] = std::stoll(sizes[axis]);
      view_.strides[axis] = count;
      count *= view_.shape[axis];
    }
    bytes_ = count * mf::size_of(dtype);
    lines_.resize(bytes_ / sizeof(Line) + 1);
    view_.data = lines_.data();
  }

  Array(mf::DType dtype, std::span<const std::string> sizes, const std::filesystem::path& path)
      : Array(dtype, sizes) {
    if (!std::ifstream(path, std::ios::binary).read(static_cast<char*>(view_.data), bytes_)) {
      throw std::runtime_error("cannot read " + path.string());
    }
  }

  void write(const std::filesystem::path& path) const {
    if (!std::ofstream(path, std::ios::binary).write(static_cast<char*>(view_.data), bytes_)) {
      throw std::runtime_error("cannot write " + path.string());
    }
  }

  const mf::View& view() const { return view_; }

 private:
  struct alignas(64) Line {
    char first;
  };

  std::vector<Line> lines_;
  std::streamsize bytes_;
  mf::View view_;
};

template <class Call>
double seconds_per_call(const Call& call, double seconds) {
  const auto start = std::chrono::steady_clock::now();
  for (double calls = 1;; ++calls) {
    call();
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    if (taken.count() >= seconds) return taken.count() / calls;
  }
}

void run(std::span<const std::string> arguments) {
  if (arguments.size() != kArguments) {
    throw std::runtime_error("run this through `maskfuse bench sweep --program`");
  }
  const std::map<std::string, mf::DType> dtypes = {{"float32", mf::DType::kFloat32},
                                                   {"float16", mf::DType::kFloat16},
                                                   {"bfloat16", mf::DType::kBFloat16}};
  const std::filesystem::path folder = arguments[0];
  const mf::DType dtype = dtypes.at(arguments[1]);
  mf::set_num_threads(std::stoi(arguments[2]));
  const auto q_sizes = arguments.subspan(3, 4);
  const auto k_sizes = arguments.subspan(7, 4);
  const auto mask_sizes = arguments.subspan(11, 4);

  const Array q(dtype, q_sizes, folder / "q");
  const Array k(dtype, k_sizes, folder / "k");
  const Array v(dtype, k_sizes, folder / "v");
  const Array out(dtype, q_sizes);
  const mf::Mask mask = mf::from_dense(Array(mf::DType::kBool, mask_sizes, folder / "mask").view());
  const auto call = [&] { mf::attention(q.view(), k.view(), v.view(), mask, out.view()); };

  seconds_per_call(call, kWarmUpSeconds);
  std::cout << seconds_per_call(call, std::stod(arguments.back())) << '\n';
  out.write(folder / "out");
}

}  // namespace

int main(int count, char** arguments) {
  try {
    run(std::vector<std::string>(arguments + 1, arguments + count));
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
