// usage: consumer PROFILE COMMAND...
// Prints the profile's name as the broker describes it, and then the command's output.

#include <iostream>

#include "spawnd/client.h"
#include "spawnd/v1/broker.pb.h"

#ifdef OWN_GRPC
#include <grpcpp/create_channel.h>
#endif

namespace {

int Fail(const absl::Status& status) {
  std::cerr << status << "\n";
  return 1;
}

}  // namespace

int main(int argc, char** argv) {
  const auto client = spawnd::Client::Connect();
  if (!client.ok()) return Fail(client.status());
#ifdef OWN_GRPC
  const auto channel =
      grpc::CreateChannel("unix:" + client->socket_path(), grpc::InsecureChannelCredentials());
  if (!channel->WaitForConnected(gpr_inf_future(GPR_CLOCK_REALTIME))) return 1;
#endif
  const auto description = client->Describe(argv[1]);
  if (!description.ok()) return Fail(description.status());
  const auto output = client->Run({.profile = argv[1], .argv = {argv + 2, argv + argc}});
  if (!output.ok()) return Fail(output.status());
  std::cout << description->profiles(0).name() << "\n" << output->out;
  return output->exit.success() ? 0 : 1;
}
