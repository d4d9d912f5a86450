# The backend that runs commands on another machine.
spawnd_library(ssh_backend USES spawnd_sandboxes spawnd_ssh_proto)
