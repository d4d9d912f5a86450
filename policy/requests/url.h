#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

// A request's target, in each of the ways that servers read it.
namespace spawnd::requests {

// A "%" that starts no escape stays.
std::string PercentDecoded(absl::string_view text);
// All but letters, digits, "-._~" and `kept`.
std::string PercentEncoded(absl::string_view text, absl::string_view kept = "");
// With the digits of each escape in upper case.
std::string WithUpperEscapes(absl::string_view text);

absl::string_view PathOf(absl::string_view target);
absl::string_view QueryOf(absl::string_view target);  // Without the "?".

struct Parameter {
  std::string name;
  std::string value;
};
// Those of a query or a form, decoded. Old servers also split at ";".
std::vector<Parameter> ParametersOf(absl::string_view text, absl::string_view separators = "&");

// Only its letters and digits, in lower case, since servers fold names in many ways.
std::string Folded(absl::string_view name);

// Whether a server may take the parameter for the request's method, which is `method`.
bool OverridesMethod(const Parameter& parameter, absl::string_view method);

struct Reading {
  std::string path;
  bool decoded = false;
  bool operator==(const Reading&) const = default;
};

// The path as it is written, and then each other that a server might take it for. An error says
// what makes it too unclear to judge.
absl::StatusOr<std::vector<Reading>> ReadingsOf(absl::string_view target);

// Whether a lenient server may serve `wanted` for `target`.
bool MayBeTakenFor(absl::string_view target, absl::string_view wanted);

}  // namespace spawnd::requests
