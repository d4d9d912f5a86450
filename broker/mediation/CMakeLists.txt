# The broker's end of the ssh-agent's gate and of the proxy: judging, dialling and approvals.
spawnd_library(mediation FOLDERS network
  USES spawnd_secrets spawnd_audit_writer spawnd_gate_proto spawnd_proxy_proto OpenSSL::Crypto)
