find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(spdlog REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(SYSTEMD REQUIRED IMPORTED_TARGET libsystemd)

add_executable(spawnd
  agent_gate.cc agent_upstream.cc audit.cc audit_budget.cc audit_store.cc broker.cc channels.cc
  describe.cc doorway.cc exec_relay.cc facts.cc flags.cc keeper.cc listener.cc log.cc main.cc
  peer.cc planner.cc policy_store.cc pool.cc redactor.cc registry.cc reload.cc request.cc rights.cc
  rpc_server.cc rpc_standard.cc sandboxes.cc secret_cache.cc secret_command.cc secrets.cc
  service.cc services.cc session.cc spawn.cc supervisor.cc thread.cc unread.cc watcher.cc
  backends/local.cc backends/local_spec.cc backends/prepared.cc backends/resident.cc)
target_link_libraries(spawnd PRIVATE
  spawnd_plan spawnd_sandbox spawnd_sandbox_control spawnd_lockdown spawnd_gate_proto spawnd_proto
  spawnd_audit spawnd_digest CLI11::CLI11 nlohmann_json::nlohmann_json
  spdlog::spdlog PkgConfig::SYSTEMD)
find_path(GRPC_PROTO_DIR grpc/health/v1/health.proto PATHS /usr/share/grpc-proto REQUIRED)
spawnd_add_proto(spawnd ${GRPC_PROTO_DIR} grpc/health/v1/health.proto)
spawnd_add_proto(spawnd ${GRPC_PROTO_DIR} grpc/reflection/v1/reflection.proto)
add_dependencies(spawnd spawnd-connect spawnd-launcher spawnd-gate spawnd-proxy)

add_subdirectory(backends/container)
add_subdirectory(backends/ssh)
add_subdirectory(network)
