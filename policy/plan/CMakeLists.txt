find_package(OpenSSL 3 REQUIRED COMPONENTS Crypto)

add_library(spawnd_plan STATIC
  access.cc agent.cc backend.cc container.cc network.cc sameness.cc ssh.cc
  callers.cc covers.cc git.cc guard.cc host.cc layout.cc parent_view.cc plan.cc protected_paths.cc revocation.cc sources.cc
  system_files.cc workspace.cc)
target_link_libraries(spawnd_plan PUBLIC spawnd_policy spawnd_base)
target_link_libraries(spawnd_plan PRIVATE OpenSSL::Crypto)
