#include "helpers/rpc/call.h"

#include <google/protobuf/io/coded_stream.h>

#include "base/daemon/event.h"
#include "helpers/rpc/server.h"
#include "proto/checks.h"

namespace spawnd::rpc {
namespace {

// Denied events are dropped for a caller that is this far behind.
constexpr size_t kMaxBacklogBytes = 192 << 10;

// A call of one request, whose replies are the broker's own.
class BrokerCall final : public Call {
 public:
  using Field = google::protobuf::MessageLite* (*)(ToBroker&);

  BrokerCall(Server& server, Stream& stream, Field field) : Call(server, stream), field_(field) {}

 private:
  absl::Status Advance() override {
    if (number() == 0) {
      ToBroker frame;
      ASSIGN_OR_RETURN(const bool read, ReadRequest(*field_(frame)));
      if (!read) return absl::OkStatus();
      lists_ = frame.has_list();
      if (!frame.spawn().command().detach()) return Ask(std::move(frame));
      // The broker will see only the command.
      v1::Command command = std::move(*frame.mutable_spawn()->mutable_command());
      RETURN_IF_ERROR(CheckKnownFields(frame.spawn()));
      return Detach(command);
    }
    if (!answer_) return absl::OkStatus();
    if (v1::ListResponse list; lists_ && answer_->has_reply() && !server_.detached().empty() &&
                               list.ParseFromString(answer_->reply())) {
      server_.detached().Complete(list);
      answer_->set_reply(list.SerializeAsString());
    }
    if (answer_->has_reply()) stream_.Write(answer_->reply());
    stream_.Finish(StatusOf(answer_->finish()));
    return absl::OkStatus();
  }

  const Field field_;
  bool lists_ = false;
};

template <auto kMutable>
google::protobuf::MessageLite* FieldOf(ToBroker& frame) {
  return (frame.*kMutable)();
}

}  // namespace

bool ParseRequest(const std::string& bytes, google::protobuf::MessageLite& request) {
  constexpr int kMaxDepth = 32;
  google::protobuf::io::CodedInputStream input(reinterpret_cast<const uint8_t*>(bytes.data()),
                                               bytes.size());
  input.SetRecursionLimit(kMaxDepth);
  return request.ParseFromCodedStream(&input) && input.ConsumedEntireMessage();
}

Call::Call(Server& server, Stream& stream)
    : Task(server.loop()), server_(server), link_(server.link()), stream_(stream) {
  Wake();
}

void Call::Work() {
  const size_t before = stream_.held_bytes();
  WakeAt(stream_.deadline());
  const bool late = MonotonicNow() >= stream_.deadline();
  const absl::Status status = late ? absl::DeadlineExceededError("Deadline Exceeded") : Advance();
  if (!status.ok()) stream_.Finish(status);
  if (stream_.held_bytes() > before) server_.NoteGrowth(stream_.held_bytes() - before);
  std::unique_ptr<Task> next = std::move(successor_);
  if (stream_.finished() || next != nullptr) stream_.call = std::move(next);
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): an override keeps the descriptors.
void Call::Hear(const ToHelper& frame, std::vector<UniqueFd> /*fds*/) {
  if (frame.has_finish()) {
    answer_ = frame;
    return;
  }
  server_.NoteGrowth(frame.reply().size());
  if (frame.waiting()) return stream_.Write(frame.reply());
  if (!frame.droppable()) {
    started_ = true;
    stream_.Write(frame.reply());
    for (const std::string& early : std::exchange(early_, {})) stream_.Write(early);
  } else if (!started_) {
    if (early_.size() < kMaxEarlyEvents) early_.push_back(frame.reply());
  } else if (stream_.backlog() < kMaxBacklogBytes) {
    stream_.Write(frame.reply());
  }
}

absl::StatusOr<bool> Call::ReadRequest(google::protobuf::MessageLite& request) {
  if (stream_.input_ended()) return absl::InternalError("the call has no request");
  ASSIGN_OR_RETURN(const std::optional<std::string> bytes, stream_.Take());
  if (bytes && !ParseRequest(*bytes, request)) return absl::InternalError("malformed request");
  return bytes.has_value();
}

absl::Status Call::Ask(ToBroker request) {
  answer_.reset();
  request.set_connection(stream_.origin().number());
  const auto listener = [this](const ToHelper& frame, std::vector<UniqueFd> fds) {
    Hear(frame, std::move(fds));
    Wake();
  };
  ASSIGN_OR_RETURN(number_, link_.Begin(std::move(request), listener));
  return absl::OkStatus();
}

absl::Status Call::Detach(v1::Command& command) {
  successor_ = MakeDetachCall(server_, stream_, command);
  return absl::OkStatus();
}

bool Call::AwaitLink() {
  if (link_.congested()) WakeAt(MonotonicNow() + absl::Milliseconds(20));
  return !link_.congested();
}

std::unique_ptr<Call> MakeBrokerCall(Server& server, Stream& stream) {
  constexpr std::pair<absl::string_view, BrokerCall::Field> kMethods[] = {
      {"/spawnd.v1.Broker/Spawn", FieldOf<&ToBroker::mutable_spawn>},
      {"/spawnd.v1.Broker/Signal", FieldOf<&ToBroker::mutable_signal>},
      {"/spawnd.v1.Broker/Describe", FieldOf<&ToBroker::mutable_describe>},
      {"/spawnd.v1.Broker/List", FieldOf<&ToBroker::mutable_list>},
      {"/spawnd.v1.Broker/Reload", FieldOf<&ToBroker::mutable_reload>},
      {"/spawnd.v1.Broker/Share", FieldOf<&ToBroker::mutable_share>},
      {"/spawnd.v1.Broker/Homes", FieldOf<&ToBroker::mutable_homes>},
      {"/spawnd.v1.Broker/Logins", FieldOf<&ToBroker::mutable_logins>},
      {"/spawnd.v1.Broker/Guard", FieldOf<&ToBroker::mutable_guard>},
      {"/spawnd.v1.Broker/Approve", FieldOf<&ToBroker::mutable_approve>},
  };
  for (const auto& [method, field] : kMethods) {
    if (stream.method() == method) return std::make_unique<BrokerCall>(server, stream, field);
  }
  return nullptr;
}

}  // namespace spawnd::rpc
