// Runs a command under a profile and prints what it wrote: example_run PROFILE COMMAND [ARG]...

#include <iostream>

#include "spawnd/client.h"

namespace {

int Fail(const absl::Status& status) {
  std::cerr << status.message() << "\n";
  return 125;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 3) return Fail(absl::InvalidArgumentError("usage: example_run PROFILE COMMAND..."));

  const auto client = spawnd::Client::Connect();
  if (!client.ok()) return Fail(client.status());
  const auto output = client->Run({.profile = argv[1], .argv = {argv + 2, argv + argc}});
  if (!output.ok()) return Fail(output.status());
  std::cout << output->out;

  std::cerr << output->err;
  return output->exit.success() ? 0 : 1;
}
