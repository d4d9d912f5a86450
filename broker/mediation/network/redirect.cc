#include "broker/mediation/network/redirect.h"

#include <arpa/inet.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/rtnetlink.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "base/inside.h"
#include "base/status.h"
#include "policy/model/routes.h"

namespace spawnd::broker {
namespace {
namespace netlink {

using Bytes = std::string;

template <typename T>
Bytes Raw(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

Bytes Value(uint16_t type, const Bytes& value) {
  const Bytes bytes =
      Raw(nlattr{static_cast<uint16_t>(sizeof(nlattr) + value.size()), type}) + value;
  return bytes + Bytes(-bytes.size() % NLA_ALIGNTO, '\0');
}
Bytes Number(uint16_t type, uint32_t number) { return Value(type, Raw(htonl(number))); }
Bytes Name(uint16_t type, const Bytes& name) { return Value(type, name + '\0'); }
Bytes Nested(uint16_t type, const Bytes& values) { return Value(type | NLA_F_NESTED, values); }

Bytes Message(uint16_t type, int flags, const Bytes& body) {
  return Raw(nlmsghdr{static_cast<uint32_t>(sizeof(nlmsghdr) + body.size()), type,
                      static_cast<uint16_t>(NLM_F_REQUEST | flags)}) +
         body;
}

// ip route replace local FIRST/BITS dev lo src 127.0.0.1
Bytes LocalRoute(const std::string& first, uint8_t bits) {
  const rtmsg route = {AF_INET, bits, 0, 0, RT_TABLE_LOCAL, RTPROT_BOOT, RT_SCOPE_HOST, RTN_LOCAL};
  return Message(RTM_NEWROUTE, NLM_F_CREATE | NLM_F_REPLACE,
                 Raw(route) + Value(RTA_DST, Raw(inet_addr(first.c_str()))) +
                     Value(RTA_OIF, Raw(1)) + Value(RTA_PREFSRC, Raw(htonl(INADDR_LOOPBACK))));
}

// The table is attribute 1 of each kind of message.
Bytes InTable(int type, int flags, const Bytes& values) {
  return Message(NFNL_SUBSYS_NFTABLES << 8 | type, flags,
                 Raw(nfgenmsg{NFPROTO_IPV4}) + Name(NFTA_TABLE_NAME, "spawnd") + values);
}

Bytes Step(const char* name, const Bytes& values) {
  return Nested(NFTA_LIST_ELEM, Name(NFTA_EXPR_NAME, name) + Nested(NFTA_EXPR_DATA, values));
}

Bytes If(nft_payload_bases header, uint32_t offset, nft_cmp_ops is, const Bytes& value) {
  return Step("payload", Number(NFTA_PAYLOAD_DREG, NFT_REG_1) + Number(NFTA_PAYLOAD_BASE, header) +
                             Number(NFTA_PAYLOAD_OFFSET, offset) +
                             Number(NFTA_PAYLOAD_LEN, value.size())) +
         Step("cmp", Number(NFTA_CMP_SREG, NFT_REG_1) + Number(NFTA_CMP_OP, is) +
                         Nested(NFTA_CMP_DATA, Value(NFTA_DATA_VALUE, value)));
}

// nft add rule ip spawnd out ip protocol tcp ip daddr IS ADDRESS [tcp dport PORT] redirect to PROXY
Bytes Rule(nft_cmp_ops is, const Bytes& address, int port) {
  const Bytes steps =
      If(NFT_PAYLOAD_NETWORK_HEADER, 9, NFT_CMP_EQ, {IPPROTO_TCP}) +
      If(NFT_PAYLOAD_NETWORK_HEADER, 16, is, address) +
      (port == 0 ? "" : If(NFT_PAYLOAD_TRANSPORT_HEADER, 2, NFT_CMP_EQ, Raw(htons(port)))) +
      Step("immediate",
           Number(NFTA_IMMEDIATE_DREG, NFT_REG_1) +
               Nested(NFTA_IMMEDIATE_DATA, Value(NFTA_DATA_VALUE, Raw(htons(kProxyPort))))) +
      Step("redir", Number(NFTA_REDIR_REG_PROTO_MIN, NFT_REG_1));
  return InTable(NFT_MSG_NEWRULE, NLM_F_CREATE | NLM_F_APPEND,
                 Name(NFTA_RULE_CHAIN, "out") + Nested(NFTA_RULE_EXPRESSIONS, steps));
}

// Makes the chain "out" if there is none, and replaces its rules, all at once.
Bytes Chain(const Bytes& rules) {
  const Bytes batch = Raw(nfgenmsg{.res_id = htons(NFNL_SUBSYS_NFTABLES)});
  const Bytes hook = Number(NFTA_HOOK_HOOKNUM, NF_INET_LOCAL_OUT) + Number(NFTA_HOOK_PRIORITY, 0);
  return Message(NFNL_MSG_BATCH_BEGIN, 0, batch) + InTable(NFT_MSG_NEWTABLE, NLM_F_CREATE, "") +
         InTable(NFT_MSG_NEWCHAIN, NLM_F_CREATE,
                 Name(NFTA_CHAIN_NAME, "out") + Name(NFTA_CHAIN_TYPE, "nat") +
                     Nested(NFTA_CHAIN_HOOK, hook)) +
         InTable(NFT_MSG_DELRULE, 0, Name(NFTA_RULE_CHAIN, "out")) + rules +
         Message(NFNL_MSG_BATCH_END, 0, batch);
}

absl::Status Send(int socket, const Bytes& messages) {
  // Whatever an engine has made of a container, the host's own network must stay as it is.
  const UniqueFd network(ioctl(socket, SIOCGSKNS));
  struct stat theirs, own;
  if (!network.valid() || fstat(network.get(), &theirs) != 0 ||
      stat("/proc/self/ns/net", &own) != 0)
    return ErrnoError("cannot manage its network");
  if (theirs.st_ino == own.st_ino) return absl::InternalError("it has no network of its own");
  // With an address, the kernel goes by the sender's rights alone, and the broker has all in a
  // namespace that its user made. Only failures are answered, before sendto() returns.
  const sockaddr_nl kernel = {.nl_family = AF_NETLINK};
  RETURN_IF_ERROR(Check(sendto(socket, messages.data(), messages.size(), 0,
                               reinterpret_cast<const sockaddr*>(&kernel), sizeof(kernel)),
                        "cannot ask the kernel"));
  absl::Status first;
  for (std::pair<nlmsghdr, nlmsgerr> answer; recv(socket, &answer, sizeof(answer), 0) > 0;)
    first.Update(absl::UnavailableError(strerror(-answer.second.error)));
  return first;
}

}  // namespace netlink
}  // namespace

absl::Status Redirect::Apply(const policy::Profile& profile, bool needed) {
  std::string routes, rules;
  for (const policy::HostRule& rule : policy::AllowedOrAsked(profile.network)) {
    if (policy::IsAddress(rule.host) && FamilyOf(rule.host) == AF_INET &&
        !rule.host.starts_with("127."))
      routes += netlink::LocalRoute(rule.host, rule.prefix_bits < 0 ? 32 : rule.prefix_bits);
    // Go's programs never ask a proxy for these. A published port must stay the sandbox's own.
    for (const int port : rule.port == 0 ? std::vector{80, 443} : std::vector{rule.port}) {
      if (IsLocalhost(rule.host) && FamilyOf(rule.host) == AF_INET &&
          !policy::MayPublish(profile.network, port))
        rules += netlink::Rule(NFT_CMP_EQ, netlink::Raw(htonl(INADDR_LOOPBACK)), port);
    }
  }
  if (!needed && routes.empty() && rules.empty() && applied_.empty()) return absl::OkStatus();
  routes += netlink::LocalRoute(absl::StrCat(kNamesNetwork, ".0.0.0"), 8);
  rules += netlink::Rule(NFT_CMP_NEQ, {IN_LOOPBACKNET}, 0);
  if (applied_ == routes + rules) return absl::OkStatus();
  // In this order, or a connection could reach a server of the worker's own.
  RETURN_IF_ERROR(netlink::Send(filter_.get(), netlink::Chain(rules)));
  RETURN_IF_ERROR(netlink::Send(routes_.get(), routes));
  applied_ = routes + rules;
  return absl::OkStatus();
}

}  // namespace spawnd::broker
