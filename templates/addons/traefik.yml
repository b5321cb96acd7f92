apiVersion: v1
kind: ServiceAccount
metadata: {name: traefik, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "kindrs:traefik"}
rules:
  - apiGroups: [""]
    resources: [configmaps, namespaces, nodes, pods, secrets, services]
    verbs: [get, list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [get, list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [ingressclasses, ingresses]
    verbs: [get, list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [ingresses/status]
    verbs: [update]
  - apiGroups: [gateway.networking.k8s.io]
    resources: ["*"]
    verbs: [get, list, watch]
  - apiGroups: [gateway.networking.k8s.io]
    resources: ["*/status"]
    verbs: [update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "kindrs:traefik"}
roleRef: {kind: ClusterRole, name: "kindrs:traefik"}
subjects: [{kind: ServiceAccount, name: traefik, namespace: kube-system}]
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: traefik
  annotations: {ingressclass.kubernetes.io/is-default-class: "true"}
spec: {controller: traefik.io/ingress-controller}
---
apiVersion: v1
kind: Service
metadata: {name: traefik, namespace: kube-system}
spec:
  type: NodePort
  # The host's haproxy notices a stopped node at once, and Kubernetes only after most of a minute.
  externalTrafficPolicy: Local
  ipFamilyPolicy: PreferDualStack
  selector: {k8s-app: traefik}
  ports: [{name: http, port: 80}, {name: https, port: 443}]
---
apiVersion: v1
kind: Service
metadata: {name: {{ self::LOCALHOST_SERVICE }}, namespace: kube-system}
spec:
  ipFamilyPolicy: PreferDualStack
  selector: {k8s-app: traefik}
  ports: [{name: port-80, port: 80}, {name: port-443, port: 443}]
---
# On the control planes: a cluster always has one, and workers need not load the image.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: traefik, namespace: kube-system}
spec:
  selector:
    matchLabels: {k8s-app: traefik}
  template:
    metadata:
      labels: {k8s-app: traefik}
    spec:
      serviceAccountName: traefik
      nodeSelector: {node-role.kubernetes.io/control-plane: ""}
      tolerations: [{operator: Exists}]
      priorityClassName: system-cluster-critical
      terminationGracePeriodSeconds: 3
      securityContext:
        runAsNonRoot: true
        runAsUser: {{ self::TRAEFIK_USER }}
        seccompProfile: {type: RuntimeDefault}
        # A Gateway's listeners name these very ports, and people write 80 and 443 there.
        sysctls: [{name: net.ipv4.ip_unprivileged_port_start, value: "80"}]
      volumes:
        - name: certificate
          hostPath: {path: {{ self::TRAEFIK_FILES }}, type: DirectoryOrCreate}
      containers:
        - name: traefik
          image: {{ image|json }}
          imagePullPolicy: Never
          args:
            - --global.checknewversion=false
            - --entrypoints.web.address=:80
            - --entrypoints.websecure.address=:443
            - --entrypoints.web.asdefault=true
            - --entrypoints.websecure.asdefault=true
            - --entrypoints.websecure.http.tls=true
            # By default, a request's body has to arrive within a minute.
            - --entrypoints.web.transport.respondingtimeouts.readtimeout=0
            - --entrypoints.websecure.transport.respondingtimeouts.readtimeout=0
            - --entrypoints.ping.address=:8080
            - --ping.entrypoint=ping
            # kindrs reads there whether Traefik has caught up. Only the pod itself can connect.
            - --entrypoints.traefik.address=127.0.0.1:8081
            - --api.insecure=true
            - --api.dashboard=false
            # By default, requests go to a replaced pod for two more seconds.
            - --providers.providersthrottleduration=50ms
            - --providers.kubernetesingress.allowemptyservices=true
            - --providers.kubernetesingress.allowexternalnameservices=true
            - --providers.kubernetesingress.ingressendpoint.hostname=localhost
            # It waits for the Gateway API's CRDs, whenever they come.
            - --providers.kubernetesgateway.statusaddress.hostname=localhost
            - --providers.file.directory=/certificate
          volumeMounts: [{name: certificate, mountPath: /certificate, readOnly: true}]
          readinessProbe:
            httpGet: {path: /ping, port: 8080}
            periodSeconds: 1
            failureThreshold: 30
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
