#include "cache/pool.h"

namespace maskfuse::cache {

Pair lay_out(const TokenForm& form, std::byte* data, int64_t slabs, int64_t rows) {
  const auto array = [&](int64_t size, int64_t channels_before) {
    const int64_t offset = form.heads * rows * channels_before * size_of(form.dtype);
    return View{
        .data = data == nullptr ? nullptr : data + offset,
        .dtype = form.dtype,
        .rank = 4,
        .shape = {slabs, form.heads, rows, size},
        .strides = {form.heads * rows * (form.key_size + form.value_size), rows * size, size, 1},
        .device = form.device};
  };
  return {array(form.key_size, 0), array(form.value_size, form.key_size)};
}

int64_t bytes_of(const TokenForm& form, int64_t slabs, int64_t rows) {
  int64_t bytes = size_of(form.dtype);
  for (const int64_t factor : {form.key_size + form.value_size, form.heads, rows, slabs}) {
    if (__builtin_mul_overflow(bytes, factor, &bytes)) throw std::bad_alloc();
  }
  return bytes;
}

int64_t Pool::page_bytes() const {
  int64_t bytes = 0;
  for (const auto& layer : layers_) bytes += layer ? bytes_of(layer->form, 1, page_size_) : 0;
  return bytes;
}

const Pool::Layer* Pool::any() const {
  for (const auto& layer : layers_) {
    if (layer) return &*layer;
  }
  return nullptr;
}

void Pool::fit(Memory& memory, int64_t pages, Layer* newcomer) {
  if (pages <= pages_ && newcomer == nullptr) return;
  pages = pages <= pages_ ? pages_ : std::max(pages, pages_ + pages_ / 2);
  const auto grow = [&](Layer& layer) {
    const auto bytes = static_cast<size_t>(bytes_of(layer.form, pages, page_size_));
    if (bytes <= layer.memory.bytes) return;
    memory.grow(layer.memory, bytes);
    ++moves_;
  };
  if (newcomer != nullptr) grow(*newcomer);
  for (auto& layer : layers_) {
    if (layer) grow(*layer);
  }
  pages_ = pages;
}

void Pool::copy(Memory& memory, const Mirrored<TokenRun>& runs) const {
  if (runs.empty()) return;
  const std::span<const TokenRun> uploaded = memory.upload(runs);
  for (const auto& layer : layers_) {
    if (!layer) continue;
    const auto [keys, values] = arrays(*layer);
    memory.copy({{{keys, keys}, {values, values}}}, uploaded);
  }
}

}  // namespace maskfuse::cache
