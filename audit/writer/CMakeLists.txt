# The audit log's events, its chain of hashes, its archive and its pruning.
spawnd_library(audit_writer
  USES spawnd_plan spawnd_daemon spawnd_proto nlohmann_json::nlohmann_json PkgConfig::SYSTEMD)
