#pragma once

#include <string>

#include "absl/strings/string_view.h"

namespace spawnd::policy {

// A trust store for Java (JKS) with the entries of `store`, if that is one, and the certificates
// in `pem` that it lacks.
std::string WithCertificates(absl::string_view store, absl::string_view pem);

}  // namespace spawnd::policy
