# A workload for the gate of shared.yaml. Create it after that file's Service, whose address it is given.
apiVersion: batch/v1
kind: Job
metadata:
  name: client
spec:
  backoffLimit: 0
  template:
    metadata:
      labels:
        egressgate: client
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      initContainers:
        # A ready gate is not yet a reachable one: this node must first learn of the Service and of this pod.
        - name: wait-for-gate
          image: docker.io/curlimages/curl:8.11.1
          command: [curl, -sS, --retry, "60", --retry-delay, "1", --retry-all-errors, --connect-timeout, "2", -o, /dev/null]
          args: ["http://$(EGRESSGATE_SERVICE_HOST):3128/"]
          securityContext: &restricted
            runAsUser: 1000
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
      containers:
        - name: workload
          image: docker.io/curlimages/curl:8.11.1
          command: [curl, -sS, "https://example.com/"]
          env:
            # Kubernetes fills in the Service's address, so the pod needs no DNS.
            - { name: https_proxy, value: "http://$(EGRESSGATE_SERVICE_HOST):3128" }
            - { name: http_proxy, value: $(https_proxy) }
            - { name: HTTPS_PROXY, value: $(https_proxy) }
            - { name: HTTP_PROXY, value: $(https_proxy) }
            - { name: NO_PROXY, value: "localhost,127.0.0.1,::1" }
            - { name: NODE_USE_ENV_PROXY, value: "1" }
            - { name: SSL_CERT_FILE, value: /run/egressgate/ca.pem }
            - { name: CURL_CA_BUNDLE, value: $(SSL_CERT_FILE) }
            - { name: GIT_SSL_CAINFO, value: $(SSL_CERT_FILE) }
            - { name: REQUESTS_CA_BUNDLE, value: $(SSL_CERT_FILE) }
            - { name: NODE_EXTRA_CA_CERTS, value: $(SSL_CERT_FILE) }
            - { name: API_TOKEN, value: alias-of-the-api-token }
          securityContext: *restricted
          volumeMounts:
            - { name: ca, mountPath: /run/egressgate, readOnly: true }
      volumes:
        - { name: ca, configMap: { name: egressgate-ca } }
