# spawnd-git, which reads a workspace: it guards the repositories there, and finds what to hide.
add_subdirectory(messages)
spawnd_library(git_helper FOLDERS config risks user view
               USES spawnd_base spawnd_digest spawnd_git_proto)

add_executable(spawnd-git main.cc)
target_link_libraries(spawnd-git PRIVATE spawnd_git_helper)
# A private broker starts it for each command.
spawnd_link_statically(spawnd-git)
spawnd_optimize_less(spawnd_git_helper)
