#include "helpers/proxy/text/decoder.h"

#define ZLIB_CONST
#include <brotli/decode.h>
#include <zlib.h>
#include <zstd.h>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace spawnd::proxy {
namespace {

constexpr size_t kPieceBytes = 32 << 10;

class Inflater final : public Decoder {
 public:
  Inflater() {
    // With either gzip's header or zlib's.
    if (inflateInit2(&stream_, MAX_WBITS + 32) != Z_OK) throw std::bad_alloc();
  }
  ~Inflater() override { inflateEnd(&stream_); }

 private:
  Step Run(absl::string_view input, std::string& output) override {
    stream_.next_in = reinterpret_cast<const Bytef*>(input.data());
    stream_.avail_in = input.size();
    stream_.next_out = reinterpret_cast<Bytef*>(output.data());
    stream_.avail_out = output.size();
    const int result = inflate(&stream_, Z_SYNC_FLUSH);
    if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR) Malformed();
    if (result == Z_STREAM_END) inflateReset(&stream_);
    return {input.size() - stream_.avail_in, output.size() - stream_.avail_out,
            result == Z_STREAM_END};
  }

  z_stream stream_ = {};
};

class Brotli final : public Decoder {
  Step Run(absl::string_view input, std::string& output) override {
    if (state_ == nullptr) throw std::bad_alloc();
    size_t unread = input.size();
    size_t room = output.size();
    const auto* in = reinterpret_cast<const uint8_t*>(input.data());
    auto* out = reinterpret_cast<uint8_t*>(output.data());
    const BrotliDecoderResult result =
        BrotliDecoderDecompressStream(state_.get(), &unread, &in, &room, &out, nullptr);
    const bool complete = result == BROTLI_DECODER_RESULT_SUCCESS;
    if (result == BROTLI_DECODER_RESULT_ERROR || (complete && unread != 0)) Malformed();
    return {input.size() - unread, output.size() - room, complete};
  }

  const std::unique_ptr<BrotliDecoderState, void (*)(BrotliDecoderState*)> state_{
      BrotliDecoderCreateInstance(nullptr, nullptr, nullptr), BrotliDecoderDestroyInstance};
};

class Zstandard final : public Decoder {
 public:
  Zstandard() {
    if (context_ == nullptr) throw std::bad_alloc();
    // 8 MiB, the most that HTTP allows: RFC 9659.
    ZSTD_DCtx_setParameter(context_.get(), ZSTD_d_windowLogMax, 23);
  }

 private:
  Step Run(absl::string_view input, std::string& output) override {
    ZSTD_inBuffer in = {input.data(), input.size(), 0};
    ZSTD_outBuffer out = {output.data(), output.size(), 0};
    const size_t result = ZSTD_decompressStream(context_.get(), &out, &in);
    if (ZSTD_isError(result) != 0) Malformed();
    return {in.pos, out.pos, result == 0};
  }

  const std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> context_{ZSTD_createDCtx(),
                                                                    ZSTD_freeDCtx};
};

}  // namespace

std::unique_ptr<Decoder> Decoder::For(const Fields& fields, int status) {
  std::string codings;
  for (const std::string& list : ValuesOf(fields, "Content-Encoding")) {
    for (const absl::string_view one :
         absl::StrSplit(list, absl::ByAnyChar(", \t"), absl::SkipEmpty())) {
      const std::string coding = absl::AsciiStrToLower(one);
      // Object stores repeat two labels that name no coding of the body.
      if (coding != "identity" && coding != "aws-chunked" && coding != "utf-8")
        absl::StrAppend(&codings, codings.empty() ? "" : ",", coding);
    }
  }
  if (codings.empty()) return nullptr;
  std::unique_ptr<Decoder> decoder;
  if (codings == "gzip" || codings == "x-gzip" || codings == "deflate")
    decoder = std::make_unique<Inflater>();
  if (codings == "br") decoder = std::make_unique<Brotli>();
  if (codings == "zstd") decoder = std::make_unique<Zstandard>();
  if (decoder == nullptr) {
    throw Refusal(status,
                  "the proxy must read this body, but its Content-Encoding is not one of gzip, "
                  "deflate, br and zstd.");
  }
  decoder->status_ = status;
  return decoder;
}

void Decoder::Malformed() const {
  throw Refusal(
      status_,
      "the proxy must read this body, but it is not compressed as its Content-Encoding says.");
}

std::string Decoder::Next() {
  std::string output(kPieceBytes, '\0');
  while (true) {
    const Step step = Run(absl::string_view(input_).substr(read_), output);
    read_ += step.read;
    if (step.read != 0 || step.written != 0) complete_ = step.complete;
    if (step.written != 0) return output.substr(0, step.written);
    if (step.read != 0) continue;
    input_.erase(0, std::exchange(read_, 0));
    return "";
  }
}

std::string Decoder::Drain(size_t limit) {
  std::string all;
  for (std::string piece; all.size() <= limit && !(piece = Next()).empty();) all += piece;
  return all;
}

void Decoder::CheckEnd() const {
  if (!complete_) Malformed();
}

}  // namespace spawnd::proxy
