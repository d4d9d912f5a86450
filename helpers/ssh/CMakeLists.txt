# spawnd-ssh, which reads all that another machine sends to the ssh backend.
spawnd_messages(ssh_proto)
spawnd_library(ssh_helper USES spawnd_confine spawnd_ssh_proto)

add_executable(spawnd-ssh main.cc)
target_link_libraries(spawnd-ssh PRIVATE spawnd_ssh_helper)
# It starts once for each remote command.
spawnd_link_statically(spawnd-ssh)
