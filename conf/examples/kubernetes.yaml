# Before you apply this file, create the ConfigMap "arknetd" from node.conf, and build an image from
# the Containerfile.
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
      # This must be longer than the preStop sleep and arknetd's drain_timeout added together.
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
          image: localhost/arknetd:local  # Replace this with the name of the image you pushed.
          env:
            - {name: RUNTIME_DIRECTORY, value: /run/arknetd}  # Holds arknetctl's control socket.
          ports:
            - {name: dns-tcp, containerPort: 53, protocol: TCP}
            - {name: dns-udp, containerPort: 53, protocol: UDP}
            - {name: metrics, containerPort: 9707}
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
          lifecycle:
            # arknetd closes its listeners as soon as it gets SIGTERM. This sleep gives the load
            # balancer time to stop sending clients to the pod first.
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
  # This policy preserves the client's address, which source-hash needs.
  externalTrafficPolicy: Local
  selector: {app: arknetd}
  ports:
    - {name: dns-tcp, port: 53, protocol: TCP}
    - {name: dns-udp, port: 53, protocol: UDP}
