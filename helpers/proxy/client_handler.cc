#include "helpers/proxy/client_handler.h"

#include <optional>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/inside.h"
#include "helpers/proxy/credentials/git_helper.h"
#include "helpers/proxy/exchange.h"
#include "helpers/proxy/http2/carrier.h"
#include "helpers/proxy/http2/sessions/client_session.h"
#include "helpers/proxy/text/client_hello.h"

namespace spawnd::proxy {
namespace {

constexpr char kTlsHandshake = 0x16;
constexpr size_t kRecordHeadBytes = 5;
constexpr absl::string_view kAccessDenied("\x15\x03\x03\x00\x02\x02\x31", 7);  // A fatal alert.
// A server's connection that has more than this to hide in its replies gets no more requests.
constexpr size_t kMaxHiddenCount = 256;
constexpr size_t kMaxHiddenBytes = 256 << 10;

bool MayRepeat(const std::string& method) {
  constexpr const char* kIdempotent[] = {"GET", "HEAD", "OPTIONS", "PUT", "DELETE"};
  return absl::c_linear_search(kIdempotent, method);
}

// The request as the next hop is to see it.
Head Forwarded(const Head& request, const std::string& host, const std::string& target) {
  Head head = request;
  head.target = target;
  RemoveHopByHop(head.fields);
  Remove(head.fields, "Host");
  head.fields.insert(head.fields.begin(), {"Host", host});
  if (request.upgrade) {
    head.fields.push_back({"Connection", "Upgrade"});
    for (std::string& protocol : ValuesOf(request.fields, "Upgrade")) {
      head.fields.push_back({"Upgrade", std::move(protocol)});
    }
  } else if (TakesTrailers(request)) {
    // gRPC's servers require it.
    head.fields.push_back({"Connection", "TE"});
    head.fields.push_back({"TE", "trailers"});
  }
  return head;
}

class ClientHandler {
 public:
  ClientHandler(ProxyConnection& connection, Services& services)
      : connection_(connection), services_(services) {}

  Task<> Run(std::optional<Endpoint> dialled) {
    std::string last_word;
    try {
      bool more = true;
      if (dialled) {
        endpoint_ = *dialled;
        more = co_await OpenTunnel("");
      }
      while (more) more = co_await ServeRequest();
    } catch (const Refusal& refusal) {
      if (Reason reason; refusal.reason != nullptr && Reason_Parse(refusal.reason, &reason))
        broker_.Deny(reason, refusal, endpoint_);
      // A client that has sent no request may know no HTTP.
      if (request_ == nullptr && endpoint_.port != 80) co_return client_.Reset();
      last_word = Serialize(refusal, request_ == nullptr || request_->head.method != "HEAD");
    }
    dialled_.reset();
    co_await client_.Write(std::move(last_word));
    co_await connection_.Linger();
  }

 private:
  // Like Connect() and Forward(), it returns whether another request may follow.
  Task<bool> ServeRequest() {
    request_ = Parser::For(Parser::kRequest);
    for (request_->Take(client_.input); !request_->begun; request_->Take(client_.input)) {
      if (client_.ended()) co_return false;
      co_await client_.Fill();
    }
    co_await ReadHead(client_, *request_);
    const Head& head = request_->head;
    if (in_tunnel_) co_return co_await ForwardFromTunnel();
    if (head.method == "CONNECT") co_return co_await Connect();
    const std::optional<Url> url = SplitUrl(head.target);
    if (!url) {
      throw Refusal(400,
                    "this is a proxy. Ask it for http://HOST/PATH, with no user in the URL, or use "
                    "CONNECT HOST:PORT.");
    }
    if (url->endpoint.host == kGitCredentialHost) {
      co_await client_.Write(Serialize(OfferToGit(keyring_, broker_.settings(), url->path)));
      co_return false;
    }
    if (!url->endpoint.Is(endpoint_) || url->https != secure_ || head.upgrade) server_.Close();
    if (!server_.is_open()) endpoint_ = url->endpoint;
    secure_ = url->https;
    // Whether it is a secret's host goes by the name that the broker has judged.
    if (secure_ && !server_.is_open()) co_await Dial(true);
    intercepting_ = secure_ && HasPlaceholders();
    CheckMethod(head);
    const Head forwarded =
        Forwarded(head, broker_.Named(url->endpoint).ToString(secure_ ? 443 : 80), url->path);
    co_return co_await Forward(forwarded);
  }

  Task<bool> Connect() {
    const std::optional<Endpoint> endpoint = SplitAuthority(request_->head.target, 0);
    if (!endpoint || !request_->done) throw Refusal(400, "CONNECT takes HOST:PORT, and no body.");
    endpoint_ = *endpoint;
    co_return co_await OpenTunnel("HTTP/1.1 200 Connection established\r\n\r\n");
  }

  Task<bool> OpenTunnel(const char* greeting) {
    co_await Dial(true);
    intercepting_ = false;
    co_await client_.Write(greeting);
    if (HasPlaceholders()) {
      co_await connection_.AwaitFirstWord();
      intercepting_ =
          HasPlaceholders() && client_.input.starts_with(kTlsHandshake) && server_.input.empty();
    }
    in_tunnel_ = secure_ = intercepting_;
    if (intercepting_) co_return co_await Intercept();
    const bool exclusive = keyring_.IsExclusive(endpoint_);
    if (route_.http_only() || exclusive) {
      co_await connection_.AwaitFirstWord();
      const std::string& first = client_.input;
      in_tunnel_ = !first.empty() && absl::ascii_isalpha(first[0]) &&
                   first.find('/') < first.find('\n') && server_.input.empty();
      if (in_tunnel_) co_return true;
    }
    if (exclusive) co_await CheckIsSsh();
    connection_.permits.unread = !exclusive;
    Task<> tunnel = connection_.Tunnel(nullptr, CheckHello());
    co_await std::move(tunnel);
    co_return false;
  }

  Task<bool> Intercept() {
    const bool shaken = co_await client_.Handshake(tls_.AsServer(route_.host()));
    if (!shaken || !ChoseHttp2(client_.tls())) co_return shaken;
    ClientSession session([this](const std::shared_ptr<Wire>& wire) {
      return services_.adopt([&](ProxyConnection& lane) { return RunOwned(Branch(lane, wire)); });
    });
    // What the worker has sent is read to its end, even once the sandbox has ended.
    connection_.delivering = true;
    co_await Carry(session, client_, connection_.changed);
    connection_.delivering = false;
    co_return false;
  }

  // A handler for the streams on `wire`, as if they came through a tunnel of their own.
  std::unique_ptr<ClientHandler> Branch(ProxyConnection& lane, const std::shared_ptr<Wire>& wire) {
    lane.inside.Open(wire);
    wire->cancel = [&lane] {
      lane.inside.Abort();
      if (!lane.storing) lane.outside.Abort();
    };
    auto handler = std::make_unique<ClientHandler>(lane, services_);
    handler->endpoint_ = endpoint_;
    handler->route_ = route_;
    handler->in_tunnel_ = handler->secure_ = handler->intercepting_ = true;
    // The first takes the connection that was dialled for the tunnel.
    if (server_.is_open()) {
      lane.outside.TakeOver(server_);
      lane.permits = connection_.permits;
      handler->dialled_ = std::move(dialled_);
      handler->dialled_->Follow(lane.outside);
    }
    return handler;
  }

  static Task<> RunOwned(std::unique_ptr<ClientHandler> given) {
    // A parameter could outlast the connection.
    const std::unique_ptr<ClientHandler> handler = std::move(given);
    co_await handler->Run(std::nullopt);
  }

  // Any other protocol could carry another's credential to an exclusive host.
  Task<> CheckIsSsh() {
    constexpr absl::string_view kBanner = "SSH-";
    const bool may_be =
        absl::StartsWith(kBanner, absl::string_view(client_.input).substr(0, kBanner.size()));
    while (may_be && server_.input.size() < kBanner.size() && !server_.ended())
      co_await server_.Fill();
    if (absl::StartsWith(server_.input, kBanner) || (client_.ended() && client_.input.empty()))
      co_return;
    throw Refusal(421,
                  absl::StrCat("the tunnel to ", endpoint_.ToString(),
                               " is neither TLS, HTTP nor ssh, and that host is exclusive to a "
                               "secret. Give the secret's hosts a port."),
                  "HOST_MISMATCH");
  }

  // One server may serve many hosts, and goes by the name in the hello.
  Task<> CheckHello() {
    HelloReader hello;
    HelloReader::Verdict verdict = hello.Read(client_.input);
    while (verdict == HelloReader::kIncomplete && !client_.ended()) {
      co_await client_.Fill();
      verdict = hello.Read(client_.input);
    }
    if (verdict == HelloReader::kMalformed) {
      const Refusal refusal(
          421, absl::StrCat("the tunnel to ", endpoint_.ToString(),
                            " began like TLS, but not with a hello that names at most one host. "
                            "Use another TLS client."));
      broker_.Deny(HOST_MISMATCH, refusal, endpoint_);
    } else if (verdict == HelloReader::kHello) {
      const Endpoint named = {hello.name(), endpoint_.port};
      if (named.host.empty() || named.Is(endpoint_)) co_return;
      const bool allowed = co_await broker_.Allows(named, connection_);
      const std::string revoked = allowed ? connection_.permits.WhyRevoked(broker_.settings()) : "";
      if (allowed && revoked.empty()) co_return;
      if (allowed) {
        broker_.Deny(HOST_MISMATCH,
                     Refusal(421, absl::StrCat("a tunnel to ", endpoint_.ToString(),
                                               " may not ask for another host, if ", revoked,
                                               ". Open a tunnel to that host.")),
                     endpoint_);
      }
    } else if (verdict == HelloReader::kNotTls && route_.http_only()) {
      co_await CheckNotHttp();
      co_return;
    } else if (verdict == HelloReader::kNotTls || client_.input.size() <= kRecordHeadBytes) {
      co_return;
    }
    co_await client_.Write(std::string(kAccessDenied));
    co_await client_.Flush();
    throw std::runtime_error("the hello was refused");
  }

  // A request that comes in pieces must not slip by unread. Its first line has a "/".
  Task<> CheckNotHttp() {
    for (bool begun = false;;) {
      for (const char c : client_.input) {
        if (c == '\n' && begun) co_return;
        begun = begun || absl::ascii_isgraph(c);
        if (c != '/') continue;
        const Refusal refusal(
            421, absl::StrCat("the tunnel to ", endpoint_.ToString(),
                              " did not begin with a plain HTTP request. For another protocol, "
                              "give that port in network.allow."));
        broker_.Deny(HOST_MISMATCH, refusal, endpoint_);
        throw std::runtime_error("the request was refused");
      }
      co_await server_.Write(std::exchange(client_.input, {}));
      if (client_.ended()) co_return;
      co_await client_.Fill();
    }
  }

  void CheckMethod(const Head& head) const {
    if (intercepting_ && (head.method == "TRACE" || head.method == "CONNECT")) {
      throw Refusal(405, head.method + " is not passed on to a host that is sent a secret.");
    }
  }

  Task<bool> ForwardFromTunnel() {
    const Head& head = request_->head;
    CheckMethod(head);
    const std::optional<Url> url = SplitUrl(head.target);
    const std::vector<std::string> hosts = ValuesOf(head.fields, "Host");
    const std::optional<Endpoint> named =
        SplitAuthority(hosts.size() == 1 ? hosts[0] : "", intercepting_ ? 443 : 80);
    const bool target_agrees = url ? url->https == intercepting_ && url->endpoint.Is(endpoint_)
                                   : head.target.starts_with('/') || head.target == "*";
    if (!named || !named->Is(endpoint_) || !target_agrees) {
      throw Refusal(
          421,
          absl::StrCat("a request in the tunnel to ", endpoint_.ToString(),
                       " must name that host and port, in one Host header and in any URL. "
                       "Open a tunnel to the host that it is for."),
          "HOST_MISMATCH");
    }
    const Head forwarded = Forwarded(head, hosts[0], url ? url->path : head.target);
    co_return co_await Forward(forwarded);
  }

  Task<bool> Forward(const Head& forwarded) {
    // A short one may have been read whole by now.
    const bool has_body = HasBody(forwarded);
    RequestBody body(client_, *request_, forwarded);
    const bool http1 = NeedsHttp1(forwarded);
    if (http1 && server_.wire() != nullptr) server_.Close();
    Asking asking;
    for (bool may_repeat = !has_body;;) {
      std::optional<SecretRequest> secret;
      if (intercepting_) {
        std::optional<WholeReply> own =
            co_await secret.emplace(services_, connection_, body, forwarded, endpoint_, asking)
                .Prepare();
        if (own) {
          secret.reset();
          co_await client_.Write(Serialize(*std::move(own)));
          co_return false;
        }
        if (secret->stale()) continue;
      }
      // A server that closed, or spoke, while it was idle is of no more use.
      if (server_.is_open()) server_.FillNow();
      const bool reused =
          server_.is_open() && !server_.ended() && !server_.deaf() && server_.input.empty();
      // A 101 through an upstream proxy that knows nothing of it would leave the worker talking to
      // that proxy, so an upgrade gets a tunnel.
      if (!reused) co_await Dial(in_tunnel_ || secure_ || forwarded.upgrade);
      if (secure_ && server_.tls() == nullptr) co_await CheckServer(!http1);
      Exchange::Outcome outcome = Exchange::kAgain;
      if (secret) {
        co_await secret->Announce();
        if (secret->stale()) continue;
        outcome = co_await secret->Send(hidden_, may_repeat);
      } else {
        outcome = co_await SendWithNoSecret(forwarded, has_body);
      }
      const bool wants_http1 = server_.wire() != nullptr && server_.wire()->wants_http1;
      if (wants_http1) tls_.KeepToHttp1(endpoint_.host);
      if (outcome == Exchange::kUnanswered && server_.wire() != nullptr &&
          server_.wire()->malformed) {
        throw Refusal(502,
                      "the proxy cannot read the server's reply: its HTTP/2 is malformed, or its "
                      "header is over 64 KiB.");
      }
      if (outcome != Exchange::kReusable || (to_upstream_ && has_body)) server_.Close();
      if (outcome == Exchange::kClientSpent) co_return false;
      may_repeat = may_repeat && outcome != Exchange::kAgain;
      if (outcome == Exchange::kAgain) continue;
      if (outcome != Exchange::kUnanswered) {
        if (HidesTooMuch()) {
          server_.Close();
          hidden_.clear();
        }
        co_return true;
      }
      if (wants_http1 && !has_body) continue;
      // It may have closed just as the request was on its way.
      if (!reused || has_body || !MayRepeat(forwarded.method)) {
        throw Refusal(502, absl::StrCat(to_upstream_ ? "network.upstream" : endpoint_.ToString(),
                                        " closed the connection without a reply. Try again."));
      }
    }
  }

  Task<Exchange::Outcome> SendWithNoSecret(Head head, bool has_body) {
    if (keyring_.IsExclusive(endpoint_)) {
      Swaps(keyring_, endpoint_).CheckNoOtherCredential(head);
      CheckUpgrade(head, /*only_web_socket=*/true);
    }
    if (to_upstream_) AddressToUpstream(head, has_body);
    Exchange exchange(connection_, *request_, Scrubber(nullptr, hidden_), to_upstream_);
    exchange.decode = !hidden_.empty();
    exchange.distrust_body = keyring_.IsExclusive(endpoint_);
    co_return co_await exchange.Run(head);
  }

  // With `through`, the connection leads to the server itself even if there is an upstream proxy.
  Task<> Dial(bool through) {
    dialled_.reset();
    route_ = co_await broker_.Dial(endpoint_, connection_);
    // From here on, only the name that was judged is used.
    endpoint_.host = route_.host();
    dialled_ = std::make_unique<Traffic::Entry>(services_.traffic, endpoint_, server_);
    to_upstream_ = !route_.upstream().empty() && !through;
    if (route_.upstream().empty() || !through) co_return;
    Head head;
    head.method = "CONNECT";
    head.target = endpoint_.ToString();
    head.fields.push_back({"Host", head.target});
    Authorize(head);
    co_await server_.Write(Serialize(head));
    int status = 0;
    try {
      while (status < 200 && status != 101) {
        const std::unique_ptr<Parser> reply = Parser::For(Parser::kReplyWithNoBody);
        co_await ReadHead(server_, *reply);
        status = reply->head.status;
      }
    } catch (const Refusal&) {
      throw Refusal(502, "the upstream proxy gave CONNECT no HTTP reply. Check network.upstream.");
    }
    if (status / 100 == 2) co_return;
    // The upstream proxy's text is left out, because it might repeat the credentials.
    throw Refusal(502, absl::StrCat("the upstream proxy answered ", status, " for ", head.target,
                                    ". Check network.upstream and its credentials."));
  }

  Task<> CheckServer(bool offer_http2) {
    const bool shaken = co_await server_.Handshake(tls_.AsClient(endpoint_.host, offer_http2));
    if (shaken && ChoseHttp2(server_.tls())) TranslateToHttp2(server_, broker_.executor());
    if (shaken) co_return;
    const char* why = WhyNotTrusted(server_.tls());
    throw Refusal(502,
                  absl::StrCat(endpoint_.ToString(), " was sent nothing, as it is not trusted: ",
                               why != nullptr ? why : "no handshake in TLS 1.2 or later",
                               ". Check the server, and the authorities that the profile trusts."),
                  "SERVER_NOT_TRUSTED");
  }

  bool HasPlaceholders() const { return !keyring_.At(endpoint_).empty(); }

  void AddressToUpstream(Head& head, bool has_body) {
    head.target = absl::StrCat("http://", endpoint_.ToString(80), head.target);
    // So that a body that the proxy leaves unread is never taken for a request.
    if (has_body) head.fields.push_back({"Connection", "close"});
    if (broker_.settings().upstream_authorization().empty()) return;
    if (head.method == "TRACE") {
      throw Refusal(405, "TRACE is not passed on to an upstream proxy that is sent credentials.");
    }
    AskForPlainReply(head);
    Authorize(head);
    const absl::string_view encoded =
        absl::StripPrefix(broker_.settings().upstream_authorization(), "Basic ");
    hidden_.emplace(encoded.substr(0, encoded.find('=')));
    if (std::string plain; absl::Base64Unescape(encoded, &plain)) hidden_.insert(plain);
  }

  void Authorize(Head& head) const {
    const std::string& value = broker_.settings().upstream_authorization();
    if (!value.empty()) head.fields.push_back({"Proxy-Authorization", value});
  }

  bool HidesTooMuch() const {
    size_t bytes = 0;
    for (const std::string& value : hidden_) bytes += value.size();
    return hidden_.size() > kMaxHiddenCount || bytes > kMaxHiddenBytes;
  }

  ProxyConnection& connection_;
  Services& services_;
  BrokerLink& broker_ = services_.broker;
  Tls& tls_ = services_.tls;
  const Keyring& keyring_ = services_.keyring;
  Stream& client_ = connection_.inside;
  Stream& server_ = connection_.outside;
  std::unique_ptr<Parser> request_;
  // Where `server_` leads, and how.
  Endpoint endpoint_;
  ToProxy::Dialled route_;
  bool to_upstream_ = false;
  bool in_tunnel_ = false;     // The requests come through a tunnel to `endpoint_`.
  bool secure_ = false;        // The proxy speaks TLS to the server.
  bool intercepting_ = false;  // And it is a secret's host.
  Hidden hidden_;              // The server may yet repeat these on this connection.
  std::unique_ptr<Traffic::Entry> dialled_;
};

}  // namespace

Task<> ServeClient(ProxyConnection& connection, Services& services,
                   std::optional<Endpoint> dialled) {
  ClientHandler handler(connection, services);
  co_await handler.Run(std::move(dialled));
}

}  // namespace spawnd::proxy
