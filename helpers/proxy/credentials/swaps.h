#pragma once

#include <set>
#include <string>
#include <vector>

#include "helpers/proxy/credentials/keyring.h"

namespace spawnd::proxy {

// Where a request to one endpoint has this profile's credentials, and whether it has another's.
// Each method may throw a Refusal.
class Swaps {
 public:
  // Unset: the placeholder stays.
  using ValueOf =
      absl::FunctionRef<std::optional<std::string>(const Credential&, const std::string& id)>;

  Swaps(const Keyring& keyring, Endpoint endpoint)
      : keyring_(keyring), endpoint_(std::move(endpoint)), here_(keyring.At(endpoint_)) {}

  const std::vector<SharedCredential>& here() const { return here_; }

  // For an exclusive endpoint, after FindInHead(). In clear text, without that.
  void CheckNoOtherCredential(const Head& request) const;

  // These fill in the next three.
  void FindInHead(const Head& request);
  void FindInForm(absl::string_view body);
  // Those whose values will be sent.
  std::set<SharedCredential> used;
  bool in_form = false;
  // For each placeholder in a header that is passed on as it is: why, and the fix.
  std::vector<std::string> unswapped;

  // Whether a placeholder could be swapped in its body.
  bool MayBeInForm(const Head& request) const;

  // The new encoding of any Basic credentials joins `hidden`.
  void SwapInHead(Head& request, ValueOf value_of, Hidden& hidden) const;
  void SwapInForm(std::string& body, ValueOf value_of) const;

 private:
  // Null unless its value may go to this endpoint.
  SharedCredential Swappable(const std::string& id) const;
  // The same, and it refuses one that is not this profile's.
  SharedCredential Claim(const std::string& id) const;
  SharedCredential Lease() const;
  bool HoldsCredential(const Field& field) const;
  void FindInField(const Field& field);
  void FindInUrl(absl::string_view text, const std::string& place);
  std::string SwapInParameters(absl::string_view text, absl::string_view kind,
                               ValueOf value_of) const;

  const Keyring& keyring_;
  const Endpoint endpoint_;
  const std::vector<SharedCredential> here_;
};

}  // namespace spawnd::proxy
