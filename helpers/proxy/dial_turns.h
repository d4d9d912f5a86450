#pragma once

#include <list>
#include <map>
#include <string>

#include "helpers/proxy/connection.h"

namespace spawnd::proxy {

// Shares out the dials that the broker makes at once, so that a destination which never answers
// cannot take them all.
class DialTurns {
 public:
  // A place in one destination's queue, and then its right to dial.
  class Turn {
   public:
    // `changed` is notified once it is granted.
    Turn(DialTurns& turns, std::string destination, Signal& changed);
    Turn(const Turn&) = delete;
    ~Turn();

    bool granted() const { return granted_; }

   private:
    friend class DialTurns;

    DialTurns& turns_;
    const std::string destination_;
    Signal& changed_;
    bool granted_ = false;
  };

 private:
  struct Destination {
    size_t dialling = 0;
    std::list<Turn*> waiting;
  };

  void Grant(Destination& destination);

  std::map<std::string, Destination> destinations_;
  size_t dialling_ = 0;
};

}  // namespace spawnd::proxy
