#pragma once

#include <memory>
#include <string>
#include <utility>

#include "helpers/proxy/text/decoder.h"
#include "helpers/proxy/text/scrubber.h"

// What is done to a stream on its way through.
namespace spawnd::proxy {

// This one changes nothing. Any other may throw, and nothing more must then be passed on.
class Filter {
 public:
  virtual ~Filter() = default;

  virtual void Feed(std::string piece, bool /*last*/) { Put(std::move(piece)); }
  // What may be passed on, a bounded piece at a time. "" once it needs to be fed.
  virtual std::string Next() { return std::exchange(output_, {}); }
  // Whether it keeps something back that Release() gives up, for a stream that has paused.
  virtual bool holding() const { return false; }
  virtual void Release() {}

 protected:
  void Put(std::string piece) { output_.empty() ? output_ = std::move(piece) : output_ += piece; }

 private:
  std::string output_;
};

// Scrubs a body, after decoding it if there is a decoder.
class BodyScrubber final : public Filter {
 public:
  BodyScrubber(Scrubber scrubber, std::unique_ptr<Decoder> decoder)
      : scrubber_(std::move(scrubber)), decoder_(std::move(decoder)) {}

  void Feed(std::string piece, bool last) override;
  std::string Next() override;
  bool holding() const override { return scrubber_.holding(); }
  void Release() override { Put(scrubber_.Release()); }
  bool found() const { return scrubber_.found(); }

 private:
  Scrubber scrubber_;
  const std::unique_ptr<Decoder> decoder_;
  bool last_ = false;
};

// Passes a compressed body on as it is, so that a stored file keeps its checksum, but only well
// behind a decoding that has found no value in it. It throws if that finds one.
class BodyChecker final : public Filter {
 public:
  BodyChecker(const Scrubber& scrubber, std::unique_ptr<Decoder> decoder)
      : decoded_(scrubber, std::move(decoder)), raw_(scrubber) {}

  void Feed(std::string piece, bool last) override;

 private:
  BodyScrubber decoded_;
  Scrubber raw_;
  std::string behind_;
};

// Scrubs a stream whose peer waits for all of it, and so holds nothing back.
class StreamScrubber final : public Filter {
 public:
  // With `web_socket`, it is a server's frames, and their payloads are scrubbed as one stream.
  StreamScrubber(const Scrubber& scrubber, bool web_socket)
      : data_(scrubber), control_(scrubber), web_socket_(web_socket) {}

  void Feed(std::string piece, bool last) override;

 private:
  void PutScrubbed(Scrubber& scrubber, std::string bytes);
  void TakeHeadByte(char byte);

  Scrubber data_;
  Scrubber control_;
  const bool web_socket_;
  std::string head_;   // Of the next frame, so far.
  uint64_t left_ = 0;  // Of this one's payload.
  bool in_control_ = false;
};

}  // namespace spawnd::proxy
