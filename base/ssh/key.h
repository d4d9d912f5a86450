#pragma once

#include <optional>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/ssh/wire.h"

// The layout of SSH's public keys and certificates (PROTOCOL.certkeys, PROTOCOL.u2f). Nothing here
// checks a signature, so the planner can use it without a cryptographic library.
namespace spawnd {

struct Certificate {
  bool for_host = false;
  std::string principals;  // A run of wire strings.
  uint64_t valid_after = 0;
  uint64_t valid_before = 0;
  bool has_critical_options = false;
  std::string authority;  // Its key.
  std::string signed_part;
  std::string signature;
};

struct SshKey {
  std::string blob;   // As it was read.
  std::string type;   // The name that `blob` starts with.
  std::string plain;  // The key without any certificate, also in wire format.
  std::optional<Certificate> certificate;
};

// Reads what follows the key in the certificate `blob`.
inline Certificate ReadCertificate(absl::string_view blob, WireReader& reader) {
  constexpr uint32_t kHostType = 2;
  Certificate certificate;
  reader.Uint64();  // The serial number.
  certificate.for_host = reader.Uint32() == kHostType;
  reader.String();  // The id.
  certificate.principals = std::string(reader.String());
  certificate.valid_after = reader.Uint64();
  certificate.valid_before = reader.Uint64();
  certificate.has_critical_options = !reader.String().empty();
  reader.String();  // Extensions.
  reader.String();  // Reserved.
  certificate.authority = std::string(reader.String());
  certificate.signed_part = std::string(blob.substr(0, blob.size() - reader.rest().size()));
  certificate.signature = std::string(reader.String());
  return certificate;
}

inline std::optional<SshKey> ParseKey(absl::string_view blob) {
  struct Layout {
    absl::string_view name;
    int fields;
    absl::string_view domain;
  };
  static constexpr Layout kLayouts[] = {
      {"ssh-ed25519", 1},
      {"ssh-rsa", 2},
      {"ssh-dss", 4},
      {"ecdsa-sha2-nistp256", 2},
      {"ecdsa-sha2-nistp384", 2},
      {"ecdsa-sha2-nistp521", 2},
      {"sk-ssh-ed25519", 2, "@openssh.com"},
      {"sk-ecdsa-sha2-nistp256", 3, "@openssh.com"},
  };
  WireReader reader(blob);
  SshKey key = {.blob = std::string(blob), .type = std::string(reader.String())};
  for (const Layout& layout : kLayouts) {
    const std::string plain_type = absl::StrCat(layout.name, layout.domain);
    const bool certified = key.type == absl::StrCat(layout.name, "-cert-v01@openssh.com");
    if (!certified && key.type != plain_type) continue;
    if (certified) reader.String();  // The nonce.
    key.plain = WireString(plain_type);
    for (int i = 0; i < layout.fields; ++i) key.plain += WireString(reader.String());
    if (certified) key.certificate = ReadCertificate(blob, reader);
    if (reader.done()) return key;
  }
  return std::nullopt;
}

// Takes the first word off `line`.
inline absl::string_view TakeWord(absl::string_view& line) {
  line = absl::StripAsciiWhitespace(line);
  const absl::string_view word = line.substr(0, line.find_first_of(" \t"));
  line.remove_prefix(word.size());
  return word;
}

// Parses "TYPE BASE64 [COMMENT]".
inline std::optional<SshKey> ParseKeyLine(absl::string_view line) {
  const absl::string_view type = TakeWord(line);
  std::string blob;
  if (!absl::Base64Unescape(TakeWord(line), &blob)) return std::nullopt;
  std::optional<SshKey> key = ParseKey(blob);
  // OpenSSH also lets a signature algorithm's name stand for an RSA key's type.
  const bool alias = key && key->type == "ssh-rsa" && absl::StartsWith(type, "rsa-sha2-");
  return key && (key->type == type || alias) ? key : std::nullopt;
}

}  // namespace spawnd
