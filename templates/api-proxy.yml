apiVersion: v1
kind: Pod
metadata:
  name: api-proxy
  namespace: kube-system
  labels:
    k8s-app: api-proxy
spec:
  hostNetwork: true
  priorityClassName: system-node-critical
  terminationGracePeriodSeconds: 1
  containers:
    - name: haproxy
      image: {{ self::API_PROXY_IMAGE }}
      imagePullPolicy: Never
      command: [haproxy, -W, -db, -f, {{ self::API_PROXY_CONFIG }}]
      resources:
        requests: {cpu: 10m, memory: 10Mi}
      volumeMounts:
        - {name: config, mountPath: {{ self::API_PROXY_DIRECTORY }}, readOnly: true}
  volumes:
    - name: config
      hostPath: {path: {{ self::API_PROXY_DIRECTORY }}}
