# An agent that uses a token without holding it. See docs/sidecar.md.
# It needs two Secrets: spawnd-policy, which holds policy.toml, and spawnd-secrets.
apiVersion: v1
kind: Pod
metadata:
  name: agent
spec:
  hostUsers: false  # Kubernetes allows procMount: Unmasked only with this.
  shareProcessNamespace: false
  automountServiceAccountToken: false
  securityContext:
    fsGroup: 10000
  containers:
    - name: broker
      image: spawnd:local
      securityContext:
        runAsUser: 10001
        runAsGroup: 10000
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
        # These three let it build sandboxes.
        procMount: Unmasked
        seccompProfile: {type: Unconfined}
        appArmorProfile: {type: Unconfined}
      # For the broker and all its workers together.
      resources:
        limits: {cpu: "2", memory: 2Gi}
      volumeMounts:
        - {name: policy, mountPath: /etc/spawnd, readOnly: true}
        - {name: secrets, mountPath: /run/secrets/spawnd, readOnly: true}
        - {name: state, mountPath: /var/lib/spawnd}
        - {name: socket, mountPath: /run/spawnd}
        - {name: workspace, mountPath: /workspace}
    - name: agent
      # Put your agent here. It needs spawnctl or a client library, and umask 002.
      image: spawnd:local
      command: [/bin/sh, -c, "umask 002 && exec sleep infinity"]
      workingDir: /workspace
      env:
        - {name: SPAWND_SOCKET, value: /run/spawnd/broker.sock}
      securityContext:
        runAsUser: 10002
        runAsGroup: 10000
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
      volumeMounts:
        # Read-only, so that the agent can connect to the socket but not replace it.
        - {name: socket, mountPath: /run/spawnd, readOnly: true}
        - {name: workspace, mountPath: /workspace}
  volumes:
    # optional: false is the default, but podman 4.3 crashes without it.
    - name: policy  # Not a ConfigMap: its directory is writable by all, which spawnd refuses.
      secret: {secretName: spawnd-policy, optional: false}
    - name: secrets
      secret: {secretName: spawnd-secrets, optional: false}
    - name: state
      emptyDir: {}
    - name: socket
      emptyDir: {}
    - name: workspace
      emptyDir: {}
