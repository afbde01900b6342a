# Needs the ConfigMap "arknetd", made from node.conf, and an image built from the Containerfile.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: arknetd
spec:
  replicas: 3
  selector:
    matchLabels: {app: arknetd}
  template:
    metadata:
      labels: {app: arknetd}
    spec:
      # More than the pause before the stop and drain_timeout together.
      terminationGracePeriodSeconds: 40
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        sysctls:
          - {name: net.ipv4.ip_unprivileged_port_start, value: "53"}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: arknetd}
      containers:
        - name: arknetd
          image: localhost/arknetd:local  # Replace with the name under which you push it.
          env:
            - {name: RUNTIME_DIRECTORY, value: /run/arknetd}  # For arknetctl.
          ports:
            - {name: dns-tcp, containerPort: 53, protocol: TCP}
            - {name: dns-udp, containerPort: 53, protocol: UDP}
            - {name: metrics, containerPort: 9707}
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
          lifecycle:
            # SIGTERM closes the listeners, so let the load balancer drop this pod first.
            preStop:
              exec: {command: [sleep, "15"]}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/arknetd, readOnly: true}
            - {name: run, mountPath: /run/arknetd}
      volumes:
        - name: config
          configMap: {name: arknetd}
        - name: run
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: arknetd
spec:
  type: LoadBalancer
  # Keeps the client's address, which source-hash needs.
  externalTrafficPolicy: Local
  selector: {app: arknetd}
  ports:
    - {name: dns-tcp, port: 53, protocol: TCP}
    - {name: dns-udp, port: 53, protocol: UDP}
