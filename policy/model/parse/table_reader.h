#pragma once

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "policy/model/parse/document.h"

namespace spawnd::policy {

// Hands `read` each entry of `table` that is one of `keys`, and returns whether all were. Any other
// is reported with the nearest of `keys` and of the `nested` ones, which are TABLE.KEY. The
// `unoffered` are read like `keys`, but no hint names them.
bool ReadTable(const Value& table, absl::Span<const absl::string_view> keys,
               absl::FunctionRef<void(const Value&)> read,
               absl::Span<const absl::string_view> nested = {},
               absl::Span<const absl::string_view> unoffered = {});

}  // namespace spawnd::policy
