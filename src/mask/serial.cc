#include "mask/serial.h"

#include <cstring>

#include "core/text.h"
#include "mask/rule.h"
#include "maskfuse/limits.h"

namespace maskfuse {
namespace {

constexpr int64_t kFormat = 2;  // Format 1 was a pickle of Python values.

Mask read_at(Reader& in) {
  const Mask operand = in.mask();
  return operand.at(in.numbers());
}

Mask read_function(Reader& in) {
  SlabFunction function = in.function();
  function.by_sample = in.flag();
  function.by_head = in.flag();
  return from_function(std::move(function));
}

Mask read_named(Reader& in) {
  const Mask operand = in.mask();
  return operand.named(in.text());
}

GridAxis read_axis(Reader& in) { return {in.number(), in.number(), in.number(), in.flag()}; }

Mask read_packed_queries(Reader& in) {
  const auto lengths = in.rows();
  return documents_from_lengths(lengths, in.rows());
}

Mask read_window(Reader& in) {
  const std::array sizes = {in.number(), in.number(), in.number()};
  return window(sizes[0], sizes[1], sizes[2]);
}

constexpr auto kKinds = std::to_array<std::pair<std::string_view, Mask (*)(Reader&)>>({
    {"at", read_at},
    {"blocks", read_blocks},
    {"causal", [](Reader& in) { return causal(in.flag()); }},
    {"chunks", [](Reader& in) { return chunks(in.number()); }},
    {"dense", read_dense},
    {"documents", read_documents},
    {"everything", [](Reader&) { return Mask(); }},
    {"frozen", read_frozen},
    {"function", read_function},
    {"junction", read_junction},
    {"named", read_named},
    {"neighborhood", [](Reader& in) { return neighborhood(in.list(read_axis)); }},
    {"not", [](Reader& in) { return ~in.mask(); }},
    {"packed", read_packed},
    {"packed_queries", read_packed_queries},
    {"padding", read_padding},
    {"per_head", [](Reader& in) { return per_head(in.list(&Reader::mask)); }},
    {"prefix", [](Reader& in) { return prefix(in.numbers()); }},
    {"query_padding", read_query_padding},
    {"selection", read_selection},
    {"subsequent_mask", [](Reader& in) { return subsequent_mask(in.number()); }},
    {"tree", read_tree},
    {"window", read_window},
});

// In place of a term that has come before, with its number in the order in which terms end.
constexpr std::string_view kAgain = "again";

}  // namespace

void Writer::put(int64_t number) {
  uint64_t rest = static_cast<uint64_t>(number) << 1 ^ static_cast<uint64_t>(number >> 63);
  for (; rest >= 0x80; rest >>= 7) bytes_ += static_cast<char>(rest | 0x80);
  bytes_ += static_cast<char>(rest);
}

void Writer::put(std::string_view text) {
  put(std::ssize(text));
  bytes_ += text;
}

void Writer::put_bits(Word word) {
  static_assert(std::endian::native == std::endian::little);
  bytes_.append(reinterpret_cast<const char*>(&word), sizeof word);
}

void Writer::put(const Mask& mask) {
  const Rule& rule = mask.rule();
  if (const auto before = written_.find(&rule); before != written_.end()) {
    return (*this)(kAgain, before->second);
  }
  const int64_t functions_before = functions_;
  rule.write(*this);
  // A reader takes the next function at each use of one, so those are written at each use.
  if (functions_ == functions_before) written_[&rule] = terms_;
  ++terms_;
}

int64_t Reader::number() {
  uint64_t bits = 0;
  for (int shift = 0;; shift += 7) {
    check(shift < 64, "a number is too long");
    const auto byte = static_cast<uint8_t>(take(1)[0]);
    bits |= uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return static_cast<int64_t>(bits >> 1 ^ -(bits & 1));
  }
}

int64_t Reader::number(int64_t least, int64_t most) {
  const int64_t value = number();
  check(least <= value && value <= most, "a number is out of range");
  return value;
}

int64_t Reader::length() { return number(0, kMaxLength); }

std::vector<int64_t> Reader::numbers() {
  return list([](Reader& in) { return in.number(); });
}

Word Reader::bits() {
  Word word = 0;
  std::memcpy(&word, take(sizeof word).data(), sizeof word);
  return word;
}

std::string Reader::text() {
  const std::string_view text = take(count());
  check(std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~'; }),
        "a name is not printable");
  return std::string(text);
}

Mask Reader::mask() {
  check(++depth_ <= kMaxMaskDepth, "it nests too deeply");
  const std::string name = text();
  Mask result;
  if (name == kAgain) {
    result = read_[number(0, std::ssize(read_) - 1)];
  } else {
    const auto* kind = std::ranges::find(kKinds, name, [](const auto& k) { return k.first; });
    check(kind != kKinds.end(), "it has a kind of mask that this maskfuse lacks");
    result = read_.emplace_back(kind->second(*this));
  }
  --depth_;
  return result;
}

SlabFunction Reader::function() {
  check(!functions_.empty(), "it has more functions than were given");
  const SlabFunction& next = functions_.front();
  functions_ = functions_.subspan(1);
  return next;
}

void Reader::check(bool is_sound, std::string_view fault) const {
  if (!is_sound) fail("deserialise: the stored mask is damaged: ", fault);
}

void Reader::check_ended() const {
  check(bytes_.empty(), "bytes follow its end");
  check(functions_.empty(), "it has fewer functions than were given");
}

std::string_view Reader::take(int64_t bytes) {
  check(bytes <= std::ssize(bytes_), "it ends early");
  const std::string_view taken = bytes_.substr(0, bytes);
  bytes_.remove_prefix(bytes);
  return taken;
}

std::string Mask::serialise() const {
  Writer out;
  out(kFormat, *this);
  return std::move(out).take();
}

Mask deserialise(std::string_view bytes, std::span<const SlabFunction> functions) {
  Reader in(bytes, functions);
  if (const int64_t format = in.number(); format != kFormat) {
    fail("deserialise: the mask was stored in format ", format, ", and this maskfuse reads format ",
         kFormat, "; upgrade maskfuse");
  }
  Mask mask = in.mask();
  in.check_ended();
  return mask;
}

}  // namespace maskfuse
