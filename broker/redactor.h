#ifndef SPAWND_BROKER_REDACTOR_H_
#define SPAWND_BROKER_REDACTOR_H_

#include <string>
#include <vector>

#include "base/secret.h"
#include "policy/environment.h"

namespace spawnd::broker {

// Blanks secret values in a caller's text before it is logged or listed.
class Redactor {
 public:
  void Learn(const policy::Environment& environment);

  std::string Blank(const std::string& text) const;

 private:
  std::vector<Secret> values_;
};

}  // namespace spawnd::broker

#endif  // SPAWND_BROKER_REDACTOR_H_
