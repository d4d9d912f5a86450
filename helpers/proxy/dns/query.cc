#include "helpers/proxy/dns/query.h"

#include <arpa/nameser.h>
#include <resolv.h>

#include "absl/strings/ascii.h"

namespace spawnd::proxy {
namespace {

// Of the header's third and fourth bytes.
constexpr uint8_t kIsReply = 0x80;
constexpr uint8_t kOpcodeAndWish = 0x79;
constexpr uint8_t kRecurses = 0x80;
// Short, so that a name that a reload takes away soon stops resolving.
constexpr uint32_t kLifeSeconds = 5;

std::string BigEndian(uint32_t number, int bytes) {
  std::string text;
  while (bytes-- > 0) text += static_cast<char>(number >> 8 * bytes);
  return text;
}

}  // namespace

std::optional<DnsQuery> DnsQuery::Read(absl::string_view message) {
  if (message.size() < NS_HFIXEDSZ || (message[2] & kIsReply) != 0) return std::nullopt;
  DnsQuery query;
  query.header_ = std::string(message.substr(0, 3));
  query.error_ = ns_r_formerr;
  ns_msg parsed;
  ns_rr question;
  uint8_t name[NS_MAXCDNAME];
  if (ns_initparse(reinterpret_cast<const uint8_t*>(message.data()),
                   static_cast<int>(message.size()), &parsed) != 0 ||
      ns_msg_count(parsed, ns_s_qd) != 1 || ns_parserr(&parsed, ns_s_qd, 0, &question) != 0) {
    return query;
  }
  const int size = dn_comp(question.name, name, sizeof(name), nullptr, nullptr);
  if (size < 0) return query;
  // In the client's own letter case, which some check.
  query.question_ = std::string(name, name + size) + BigEndian(question.type, 2) +
                    BigEndian(question.rr_class, 2);
  query.error_ = ns_r_notimpl;
  if (ns_msg_getflag(parsed, ns_f_opcode) != ns_o_query || question.rr_class != ns_c_in)
    return query;
  query.error_ = ns_r_noerror;
  query.name_ = absl::AsciiStrToLower(question.name);
  if (query.name_ == ".") query.name_.clear();
  query.type_ = question.type;
  return query;
}

std::string DnsQuery::NoSuchName() const { return Reply(valid() ? ns_r_nxdomain : error_, ""); }

std::string DnsQuery::Found(uint32_t address) const {
  if (type_ != ns_t_a && type_ != ns_t_any) return Reply(error_, "");
  // It starts with a pointer to the question's name.
  return Reply(ns_r_noerror, BigEndian(NS_CMPRSFLGS << 8 | NS_HFIXEDSZ, 2) + BigEndian(ns_t_a, 2) +
                                 BigEndian(ns_c_in, 2) + BigEndian(kLifeSeconds, 4) +
                                 BigEndian(NS_INADDRSZ, 2) + BigEndian(address, NS_INADDRSZ));
}

std::string DnsQuery::Reply(int code, const std::string& record) const {
  return header_.substr(0, 2) + BigEndian(kIsReply | (header_[2] & kOpcodeAndWish), 1) +
         BigEndian(kRecurses | code, 1) + BigEndian(question_.empty() ? 0 : 1, 2) +
         BigEndian(record.empty() ? 0 : 1, 2) + BigEndian(0, 4) + question_ + record;
}

}  // namespace spawnd::proxy
