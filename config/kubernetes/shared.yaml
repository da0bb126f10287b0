# One gate for every pod in this namespace that is labelled `egressgate: client`.
# The cluster's network plugin must enforce NetworkPolicy. docs/containers.md has the steps:
# the image, allowed_clients, the CA and the secret.
apiVersion: v1
kind: ConfigMap
metadata:
  name: egressgate
data:
  policy.toml: |
    [network]
    allowed_domains = ["example.com", "api.example.com"]

    [credentials.api]
    env = "API_TOKEN"
    secret = { file = "/etc/egressgate-secrets/token" }
    alias = "alias-of-the-api-token"  # fixed, so that every replica knows it
    hosts = ["api.example.com"]
    hooks = ["api-v1"]

    [hooks.api-v1]
    methods = ["GET", "POST"]
    paths = ["/v1/**"]

    [tls]
    ca_cert = "/etc/egressgate-ca/tls.crt"
    ca_key = "/etc/egressgate-ca/tls.key"

    [serve]
    allowed_clients = ["10.244.0.0/16"]  # your cluster's pod network
    health_listen = "0.0.0.0:9128"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: egressgate
spec:
  replicas: 2
  selector:
    matchLabels:
      egressgate: gate
  template:
    metadata:
      labels:
        egressgate: gate
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9128"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsUser: 13128
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: gate
          image: registry.example.com/egressgate:0.1.0
          args: [serve, --config, /etc/egressgate/policy.toml, --listen, "0.0.0.0:3128"]
          ports:
            - { name: proxy, containerPort: 3128 }
            - { name: health, containerPort: 9128 }
          readinessProbe:
            httpGet: { path: /readyz, port: health }
            periodSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: health }
          # Keeps accepting until the Service has stopped sending connections here (Kubernetes 1.30).
          lifecycle:
            preStop:
              sleep: { seconds: 5 }
          resources:
            requests: { cpu: 100m, memory: 128Mi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: policy, mountPath: /etc/egressgate, readOnly: true }
            - { name: secrets, mountPath: /etc/egressgate-secrets, readOnly: true }
            - { name: ca, mountPath: /etc/egressgate-ca, readOnly: true }
            - { name: state, mountPath: /var/lib/egressgate }
      volumes:
        - { name: policy, configMap: { name: egressgate } }
        - { name: secrets, secret: { secretName: api-token } }
        - { name: ca, secret: { secretName: egressgate-ca } }
        - { name: state, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: egressgate
spec:
  selector:
    egressgate: gate
  ports:
    - { name: proxy, port: 3128 }
---
# Clients reach the gate and nothing else: not even DNS, which could carry data out.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: egressgate-clients
spec:
  podSelector:
    matchLabels:
      egressgate: client
  policyTypes: [Ingress, Egress]
  egress:
    - to:
        - podSelector:
            matchLabels:
              egressgate: gate
      ports:
        - { protocol: TCP, port: 3128 }
---
# Only clients use the gate, and so its credentials. Any pod may read the metrics.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: egressgate
spec:
  podSelector:
    matchLabels:
      egressgate: gate
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              egressgate: client
      ports:
        - { protocol: TCP, port: 3128 }
    - from:
        - namespaceSelector: {}
      ports:
        - { protocol: TCP, port: 9128 }
