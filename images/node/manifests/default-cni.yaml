# Pod routes, masquerade and NetworkPolicy. The names and labels are the ones tools look for in kind.
#
# The next two lines are markers: the first has the pod subnet filled in, the second has
# CONTROL_PLANE_ENDPOINT appended to the container's environment.
# would you kindly template this file
# would you kindly patch this file
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kindnet
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kindnet
rules:
  - apiGroups: [""]
    resources: [namespaces, nodes, pods]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kindnet
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kindnet
subjects:
  - kind: ServiceAccount
    name: kindnet
    namespace: kube-system
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kindnet
  namespace: kube-system
  labels:
    app: kindnet
    k8s-app: kindnet
    tier: node
spec:
  selector:
    matchLabels:
      app: kindnet
  template:
    metadata:
      labels:
        app: kindnet
        k8s-app: kindnet
        tier: node
    spec:
      serviceAccountName: kindnet
      hostNetwork: true
      priorityClassName: system-node-critical
      terminationGracePeriodSeconds: 2
      tolerations:
        - operator: Exists
      containers:
        - name: kindnet-cni
          image: docker.io/kindrs/agent:local
          imagePullPolicy: Never
          args: [agent, network]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: POD_SUBNET
              value: "{{ .PodSubnet }}"
          resources:
            requests:
              cpu: 100m
              memory: 20Mi
          securityContext:
            readOnlyRootFilesystem: true
            capabilities:
              add: [NET_ADMIN]
          volumeMounts:
            - name: cni-config
              mountPath: /etc/cni/net.d
            - name: boot
              mountPath: /run/kindnet
              readOnly: true
            - name: enforces-policies
              mountPath: /run/enforces-policies
      volumes:
        - name: boot
          hostPath:
            path: /run/kindnet
            type: DirectoryOrCreate
        # Its directory tells the entrypoint of a restarted node that this pod will let traffic pass.
        - name: enforces-policies
          emptyDir: {}
        - name: cni-config
          hostPath:
            path: /etc/cni/net.d
            type: DirectoryOrCreate
