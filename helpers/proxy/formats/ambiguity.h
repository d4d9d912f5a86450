#pragma once

#include <memory>
#include <string>

#include "helpers/proxy/text/filters.h"
#include "helpers/proxy/text/message.h"

// What could make a server do something else than a request's first line says.
namespace spawnd::proxy {

// Empty if its header has none of it.
std::string WhatIsAmbiguousIn(const Head& request);

// Passes a body on, and throws a Refusal rather than complete another method's name or a second
// request in it.
class BodyWatch final : public Filter {
 public:
  // Whether a server might look for either in this request's body.
  static bool IsNeeded(const Head& request);
  explicit BodyWatch(const Head& request);

  void Feed(std::string piece, bool last) override;

 private:
  struct Window {
    std::string text = "&";  // The end of what has been seen. A body starts as a parameter does.
    size_t seen = 0;
  };
  void Look(Window& window, const std::string& piece) const;

  const std::string type_;
  const std::unique_ptr<Decoder> decoder_;
  Window raw_;  // For a server that ignores the coding.
  Window decoded_;
};

}  // namespace spawnd::proxy
