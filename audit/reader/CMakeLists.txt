# Reads and verifies audit logs. Never linked into the broker.
spawnd_library(audit_reader USES spawnd_audit_writer)
