#pragma once

#include <memory>
#include <string>

#include "absl/strings/string_view.h"
#include "helpers/proxy/text/message.h"

namespace spawnd::proxy {

// Undoes a body's Content-Encoding, a bounded piece at a time. Malformed input throws a Refusal
// with the status that it was made with.
class Decoder {
 public:
  // Null if the body has none. It takes one of gzip, deflate, br and zstd.
  static std::unique_ptr<Decoder> For(const Fields& fields, int status);
  virtual ~Decoder() = default;

  void Feed(absl::string_view bytes) { input_.append(bytes.data(), bytes.size()); }
  // "" once it needs more input.
  std::string Next();
  // All that it has been fed. More than `limit` bytes of it come as a few more than that.
  std::string Drain(size_t limit);
  // Throws unless the input has ended where it should.
  void CheckEnd() const;

 protected:
  struct Step {
    size_t read;
    size_t written;
    bool complete;  // A stream has just ended. Another may follow.
  };
  virtual Step Run(absl::string_view input, std::string& output) = 0;
  [[noreturn]] void Malformed() const;

 private:
  int status_ = 0;
  std::string input_;
  size_t read_ = 0;
  bool complete_ = true;
};

}  // namespace spawnd::proxy
