cgroupDriver: systemd
# Keeps this kubelet away from the pods of any kubelet on the host.
cgroupRoot: /kubelet
failSwapOn: false
{%- if facts.cgroup_v1 && facts.version.minor >= 35 %}
failCgroupV1: false
{%- endif %}
{%- if let Some(score) = facts.fixed_oom_score %}
# A refused attempt to lower it would be repeated, with pauses, at every start.
oomScoreAdj: {{ score }}
{%- endif %}
{%- if self.is_ipv6() %}
address: "::"
healthzBindAddress: "::"
{%- endif %}
{%- if let Some(secs) = spec.extras.failover_secs %}
# The kubelet renews its lease four times in this long.
nodeLeaseDurationSeconds: {{ secs }}
{%- endif %}
# The disk is the host's, so how full it is says nothing about this node.
imageGCHighThresholdPercent: 100
evictionHard:
  nodefs.available: "0%"
  nodefs.inodesFree: "0%"
  imagefs.available: "0%"
{%- if !gates.is_empty() %}
featureGates: {{ gates|json }}
{%- endif %}
